//! The one projection of a log: from a record, and the state before it, to what viewers are shown.

use std::collections::BTreeMap;

use basis_tasks_core::{
    Block, BlockKind, CallEnd, CallId, CallResult, CommandEnd, Entry, Event, Exit, Finished, HistoryEvent,
    Intent, MessageId, OUTCOME_UNKNOWN, Outcome, OutsideCall, OutsideEvent, PromptEnd, Purpose, Record,
    Report, Seq, State, TaskReport, Timestamp, Usage, apply,
    background::BackgroundEvent,
    calls_of,
    children::ChildrenEvent,
    summary_of_call, text_of, text_of_call,
    workflow::{StepEvent, StepOutcome},
};

use super::event::{Call, Detail, EntryKind, EventKind, TaskEvent};

impl TaskEvent {
    /// From the state after the first record.
    pub(crate) fn creation(state: &State) -> Self {
        let TaskReport { title, model, workdir, .. } = TaskReport::of(state, false, state.time);
        Self { seq: state.seq, time: state.time, kind: EventKind::Created { title, model, workdir } }
    }
}

/// Is shown each record of one log in turn.
#[derive(Debug, Default)]
pub(crate) struct Projector {
    external: ExternalCalls,
}

impl Projector {
    pub fn project(&mut self, before: &State, record: &Record) -> impl Iterator<Item = TaskEvent> + use<> {
        let (seq, time) = (record.seq, record.time);
        let external = match &record.event {
            Event::Outside { outside: OutsideEvent::Reported { folder, report } } => {
                self.external.project(*folder, report, time).into_iter().collect()
            }
            Event::CommandEnded { folder, .. }
                if before.lifecycle.command.as_ref().is_some_and(|it| it.folder == *folder) =>
            {
                self.external.abandon(time)
            }
            _ => Vec::new(),
        };
        let kinds = external.into_iter().chain(implied(before, &record.event)).chain(project(before, record));
        kinds.chain(details(record)).map(move |kind| TaskEvent { seq, time, kind })
    }
}

/// What an event implies, besides itself.
fn implied(state: &State, event: &Event) -> Option<EventKind> {
    match event {
        Event::RunStarted { .. } | Event::RunLost if state.is_working() => {
            Some(EventKind::AgentCrashed { pid: state.lifecycle.run.as_ref()?.process.pid })
        }
        Event::CallEnded(result) if !result.is_error => {
            let call = state.conversation.calls()?.current().filter(|call| call.name == "plan")?;
            match Intent::of(call, &state.model_context.tools) {
                Ok(Intent::Plan(steps)) => Some(EventKind::Plan { steps }),
                _ => None,
            }
        }
        _ => None,
    }
}

/// Exhaustive, so that a new event has to say what viewers see of it.
fn project(state: &State, record: &Record) -> Option<EventKind> {
    Some(match &record.event {
        Event::RunStarted(process) => EventKind::AgentStarted { pid: process.pid },
        Event::Recovered(recovery) => {
            EventKind::Recovered { recovery: recovery.clone(), after_crash: state.lifecycle.crashed }
        }
        Event::Restarted { .. } => note("The turn begins afresh, and the model is told what had run."),
        Event::Lost { note: None } => note(format!("Record {} was lost to damage in the log.", record.seq)),
        Event::Lost { note: Some(_) } => note("The log was repaired, and the model is told of the loss."),

        Event::Received(message) if state.has_work() || state.is_halted() || !message.hold.is_over() => {
            EventKind::Queued { message: message.id.clone(), text: message.text.clone() }
        }
        Event::Rejected { id, reason } => ended(id, Outcome::Rejected(reason.as_str().into())),
        Event::Withdrawn { id, reason } => ended(id, Outcome::Withdrawn(reason.as_str().into())),
        Event::TurnStarted { message } => entered(state, message, false)?,
        Event::Steered { message } => entered(state, message, true)?,
        Event::TurnEnded { message, outcome, .. } => ended(message, outcome.clone()),

        Event::Replied(reply) => EventKind::Reply { text: text_of(&reply.parts), usage: reply.usage },
        Event::RetryPlanned { delay_ms, cause } => {
            EventKind::Retry { delay_ms: *delay_ms, cause: cause.clone() }
        }
        Event::ModelSwitched { to, cause } => {
            let agent = state.outside_agents().get(*to).map(ToString::to_string);
            let model = agent.or_else(|| Some(state.settings.models.get(*to)?.model.clone()))?;
            EventKind::ModelSwitched { model, cause: cause.clone() }
        }
        Event::ReasoningDropped => note("The server refused earlier reasoning, so it is left out."),
        Event::OutputsCleared { .. } => note("Old tool outputs were cleared from the model's context."),
        Event::ImagesDropped { note: told, .. } => {
            note(format!("In place of images, the model is told: {told}"))
        }
        Event::Compacted { summary, .. } => EventKind::Compacted { summary: summary.clone() },

        Event::CommandStarted { purpose: Purpose::Call(id) | Purpose::Answer(id) }
        | Event::Background(BackgroundEvent::WaitStarted { call: id, .. })
        | Event::CallStarted { call: id } => EventKind::CallStarted { call: call(state, *id)? },
        Event::CommandStarted { purpose: Purpose::Check(command) } => {
            EventKind::CheckStarted { command: command.clone() }
        }
        Event::CommandStarted { purpose: Purpose::Setup(command) } => {
            note(format!("Preparing the worktree: {command}"))
        }
        Event::CommandEnded { folder, finished } => command_ended(state, *folder, finished)?,
        Event::Background(BackgroundEvent::Ended { folder, finished }) => {
            let (_, ending) = output_and_ending(&finished.describe(), Some(&finished.end()));
            note(format!("Background command {folder} ended: {}", ending?))
        }
        Event::CallEnded(result) => call_ended(state, result)?,
        Event::CallLost { call, text, end } => {
            call_ended(state, &CallResult { end: end.clone(), ..CallResult::new(*call, Err(text.clone())) })?
        }

        Event::ToolsListed(listing) if !listing.faults.is_empty() || !listing.notes.is_empty() => {
            note([&listing.faults[..], &listing.notes[..]].concat().join("\n"))
        }
        Event::Children(event) => child_event(state, event)?,
        Event::Dependencies(event) => note(event.describe()),
        Event::History(event) => match event.describe()? {
            (title, details) if details.is_empty() => note(format!("{title}.")),
            (title, details) => note(format!("{title}: {details}")),
        },
        Event::Step(event) => step(event)?,

        Event::Validated { subject, verdict, .. } => {
            EventKind::Validated { subject: *subject, verdict: verdict.clone() }
        }
        Event::Remedied { remedy, .. } => EventKind::Remedied { remedy: *remedy },

        Event::Paused { now } => EventKind::Paused { now: *now },
        Event::Resumed(resume)
            if let Some(time) = resume.at.or(resume.start_at).filter(|it| *it > record.time) =>
        {
            note(format!("The task waits until {time}."))
        }
        Event::Resumed(_) if !after(state, record).is_halted() => EventKind::Resumed,
        Event::Resumed(resume) if resume.settings.is_some() => note("The settings were changed."),
        Event::Resumed(_) if state.lifecycle.paused => {
            note("The pause is lifted, but the task still needs a person.")
        }
        Event::Blocked(block) | Event::CommandDropped { block: Some(block), .. } => {
            blocked(state, record, block)
        }
        Event::Cancelled => EventKind::Cancelled,
        Event::Approved { call, .. } => EventKind::Approved { call: *call },
        Event::Denied { note: text, .. }
            if state.conversation.calls().is_none_or(|calls| calls.has_result()) =>
        {
            note(text)
        }
        Event::Denied { call, note, .. } => call_ended(state, &CallResult::new(*call, Err(note.clone())))?,
        Event::Answered { call, text } => call_ended(state, &CallResult::new(*call, Ok(text.clone())))?,

        // Bookkeeping, or shown through another event.
        Event::Created(_)
        | Event::RunEnded { .. }
        | Event::RunLost
        | Event::Tick
        | Event::Upgraded { .. }
        | Event::ClockJumped { .. }
        | Event::Received(_)
        | Event::Repeated { .. }
        | Event::ReplyWritten { .. }
        | Event::TurnAborted { .. }
        | Event::ModelFailed(_)
        | Event::CommandStarted { .. }
        | Event::Inspected { .. }
        | Event::CommandLeft { .. }
        | Event::CommandDropped { .. }
        | Event::PathsResolved { .. }
        | Event::ChangePrepared { .. }
        | Event::ProcessesEnded
        | Event::Protect(_)
        | Event::Background(BackgroundEvent::WaitOver { .. })
        | Event::Resumed(_)
        | Event::Outside { .. }
        | Event::ToolsListed(_)
        | Event::Defined(_)
        | Event::Concluded { .. }
        | Event::Refused { .. } => return None,
    })
}

/// Whether a transcript shows the record's [`details`] in place of its events.
pub(super) fn has_only_details(event: &Event) -> bool {
    matches!(
        event,
        Event::Denied { .. }
            | Event::Restarted { .. }
            | Event::Rejected { .. }
            | Event::Withdrawn { .. }
            | Event::CommandStarted { purpose: Purpose::Setup(_) }
            | Event::Children(_)
    )
}

/// What only a transcript shows. A feed has it later, in other words, or not at all.
fn details(record: &Record) -> Vec<EventKind> {
    let earlier = |entry: &Entry| match entry {
        Entry::User(text) => detail(EntryKind::Note, "Earlier message", text, false),
        Entry::ToolResult { text, is_error, .. } => {
            detail(EntryKind::Note, "Earlier result", text, *is_error)
        }
        Entry::Assistant(parts) => {
            let lines: Vec<_> =
                [text_of(parts)].into_iter().chain(calls_of(parts).map(summary_of_call)).collect();
            detail(EntryKind::Note, "Earlier reply", lines.join("\n").trim(), false)
        }
    };
    match &record.event {
        Event::Replied(reply) => (calls_of(&reply.parts).enumerate())
            .map(|(index, call)| {
                let title = format!("Call {}: {}", CallId { reply: record.seq, index }, call.name);
                detail(EntryKind::Call, &title, &text_of_call(call), false)
            })
            .collect(),
        Event::ModelFailed(fault) => {
            vec![detail(EntryKind::Note, "A model request failed", &fault.cause, true)]
        }
        Event::Remedied { note, .. } => vec![detail(EntryKind::Note, "Validation failed", note, true)],
        Event::CommandEnded { finished, .. } => {
            vec![detail(EntryKind::Result, "Output", &finished.describe(), finished.exit != Exit::Code(0))]
        }
        Event::Denied { call, note, .. } => {
            vec![detail(EntryKind::Note, &format!("Denied {call}"), note, false)]
        }
        Event::Restarted { note } => vec![detail(EntryKind::Recovery, "The turn began afresh", note, false)],
        Event::CommandStarted { purpose: Purpose::Setup(command) } => {
            vec![detail(EntryKind::Call, "Setup", command, false)]
        }
        Event::Children(ChildrenEvent::UpdateReceived(update)) if let Some(outcome) = &update.outcome => {
            let title = format!("Result of task {}", update.child);
            vec![detail(EntryKind::Result, &title, outcome.text(), !outcome.is_answer())]
        }
        Event::History(HistoryEvent::Continued { conversation, .. }) => {
            conversation.iter().map(|entry| earlier(entry)).collect()
        }
        _ => Vec::new(),
    }
}

fn detail(kind: EntryKind, title: &str, text: &str, is_error: bool) -> EventKind {
    EventKind::Detail(Detail { kind, title: title.to_owned(), text: text.to_owned(), is_error })
}

fn note(text: impl Into<String>) -> EventKind {
    EventKind::Note { text: text.into() }
}

/// A copy of the state, so only for records that come at a person's pace.
fn after(before: &State, record: &Record) -> State {
    let mut state = before.clone();
    // The reader of the log reports a record that is refused.
    let _ = apply(&mut state, record);
    state
}

fn blocked(before: &State, record: &Record, block: &Block) -> EventKind {
    let is_about_call = matches!(block.on, BlockKind::Approval | BlockKind::Question);
    let pending = is_about_call.then(|| TaskReport::of(&after(before, record), false, record.time).pending);
    EventKind::Blocked {
        on: block.on,
        reason: block.reason.clone(),
        pending: pending.flatten().map(Box::new),
    }
}

fn ended(message: &MessageId, outcome: Outcome) -> EventKind {
    EventKind::Ended { message: message.clone(), outcome }
}

fn entered(state: &State, id: &MessageId, steered: bool) -> Option<EventKind> {
    let message = state.lifecycle.queue.iter().find(|message| message.id == *id)?;
    Some(EventKind::Message { message: id.clone(), text: message.text.clone(), steered })
}

fn call(state: &State, id: CallId) -> Option<Call> {
    let call = state.conversation.calls().filter(|calls| calls.reply == id.reply)?.list.get(id.index)?;
    Some(Call { id, tool: call.name.clone(), args: call.shown_arguments() })
}

fn call_ended(state: &State, result: &CallResult) -> Option<EventKind> {
    let (output, ending) = match state.lifecycle.command.as_ref().map(|command| &command.purpose) {
        Some(Purpose::Answer(_)) if !result.is_error => {
            (result.output.as_ref().unwrap_or(&result.text).clone(), Some("exit status 0".to_owned()))
        }
        Some(_) => output_and_ending(&result.text, result.end.as_ref()),
        None => (result.text.clone(), None),
    };
    let (success, duration_ms) = (!result.is_error, result.duration_ms);
    Some(EventKind::Call { call: call(state, result.call)?, success, duration_ms, output, ending })
}

fn command_ended(state: &State, folder: Seq, finished: &Finished) -> Option<EventKind> {
    let (output, ending) = output_and_ending(&finished.describe(), Some(&finished.end()));
    let (success, duration_ms) = (finished.exit == Exit::Code(0), finished.duration_ms);
    match &state.lifecycle.commands().find(|command| command.folder == folder)?.purpose {
        Purpose::Check(command) => {
            Some(EventKind::Check { command: command.clone(), success, duration_ms, output, ending })
        }
        Purpose::Notify if !success => {
            Some(note(format!("The notify command failed: {}", finished.describe())))
        }
        _ => None,
    }
}

fn output_and_ending(text: &str, end: Option<&CommandEnd>) -> (String, Option<String>) {
    // Neither a success nor format 1 records where the output ends. The note is then the last line.
    let guess = || CommandEnd { exit: Exit::Unknown, output_bytes: text.rfind('\n').map_or(0, |at| at + 1) };
    match end.cloned().unwrap_or_else(guess).split(text) {
        Some((output, ending)) => (output.to_owned(), Some(ending.to_owned())),
        None => (text.to_owned(), None),
    }
}

fn child_event(state: &State, event: &ChildrenEvent) -> Option<EventKind> {
    match event {
        // A workflow's children are shown as steps.
        ChildrenEvent::Spawned { child } if !state.lifecycle.children.by_id.contains_key(child) => {
            Some(EventKind::Child { task: child.clone() })
        }
        ChildrenEvent::UpdateReceived(update) => {
            match state.flow().and_then(|flow| flow.running().get(&update.child)) {
                Some(unit) => {
                    step(&StepEvent::Ended { unit: unit.clone(), outcome: update.outcome.as_ref()?.into() })
                }
                None => {
                    let is_new = !state.lifecycle.children.by_id.contains_key(&update.child);
                    is_new.then(|| EventKind::Child { task: update.child.clone() })
                }
            }
        }
        _ => None,
    }
}

fn step(event: &StepEvent) -> Option<EventKind> {
    Some(match event {
        StepEvent::Started { unit, child } => {
            EventKind::StepStarted { step: unit.to_string(), task: child.clone() }
        }
        StepEvent::Ended { unit, outcome } => {
            let (step, text) = (unit.to_string(), outcome.output().to_string());
            match outcome {
                StepOutcome::Done(_) => EventKind::Step { step, success: true, output: text },
                StepOutcome::Failed(_) => EventKind::Step { step, success: false, output: text },
                StepOutcome::Skipped(reason) => note(format!("Step {step} is skipped: {reason}")),
            }
        }
        StepEvent::Approved { step } => note(format!("Approved step {step}.")),
        StepEvent::RoundBegan { group } => note(format!("A round of {group} begins.")),
        StepEvent::Held { .. } | StepEvent::Listed { .. } => return None,
    })
}

/// The calls that have begun and not ended, since the report of an end has only the call's number.
#[derive(Debug, Default)]
struct ExternalCalls(BTreeMap<CallId, (Call, Timestamp)>);

impl ExternalCalls {
    fn project(&mut self, folder: Seq, report: &Report, time: Timestamp) -> Option<EventKind> {
        match report {
            Report::Said(text) => Some(EventKind::Reply { text: text.clone(), usage: Usage::default() }),
            Report::Called(call) => Some(EventKind::CallStarted { call: self.begin(folder, call, time) }),
            Report::Asked(call) => {
                self.begin(folder, call, time);
                None
            }
            Report::Allowed { call } => {
                self.0.get_mut(&CallId::outside(folder, *call))?.1 = time;
                None
            }
            Report::Returned { call, outcome, text } => {
                let begun = self.0.remove(&CallId::outside(folder, *call))?;
                Some(end(begun, *outcome == CallEnd::Done, text, time))
            }
            Report::Planned(steps) => Some(EventKind::Plan { steps: steps.clone() }),
            Report::Ended(PromptEnd::Lost(cause)) => {
                Some(detail(EntryKind::Crash, "The outside agent was lost", cause, true))
            }
            Report::Opened { .. } | Report::Used(_) | Report::Ended(_) => None,
        }
    }

    /// The agent has exited, so its open calls get no result.
    fn abandon(&mut self, time: Timestamp) -> Vec<EventKind> {
        std::mem::take(&mut self.0)
            .into_values()
            .map(|begun| end(begun, false, OUTCOME_UNKNOWN, time))
            .collect()
    }

    fn begin(&mut self, folder: Seq, call: &OutsideCall, time: Timestamp) -> Call {
        let call = Call {
            id: CallId::outside(folder, call.number),
            tool: call.tool.clone(),
            args: call.shown_arguments(),
        };
        self.0.insert(call.id, (call.clone(), time));
        call
    }
}

fn end((call, began): (Call, Timestamp), success: bool, output: &str, time: Timestamp) -> EventKind {
    EventKind::Call { call, success, duration_ms: time.since(began), output: output.to_owned(), ending: None }
}
