//! Judges a finished run. It holds the log and the outbox against the ledger, and never asks the reducer
//! what should have happened.

/// Fails the check with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    }};
}

mod batch;
mod calls;
mod children;
mod control;
mod coverage;
mod dependencies;
mod messages;
mod outcomes;
mod workflow;

use std::{collections::BTreeMap, ffi::OsString};

use basis_tasks_core::{
    Agent, BootId, CallId, Event, MessageId, Outcome, Record, Replayer, Seq, Settings, State, Stop, TaskId,
    ToolCall, Usage, UserMessage, calls_of, recovery::Decision,
};
use basis_tasks_store::{Result, Store};

use crate::{
    ledger::{Ledger, Token},
    machine::Machine,
    process::Process,
};

type Verdict = Result<(), String>;
type Check = fn(&Case<'_>) -> Verdict;

/// Promise 5 is that these hold whatever was killed, and that no process found a task unreadable.
const CHECKS: &[(&str, Check)] = &[
    ("promise 1", messages::each_enters_once),
    ("promise 1", messages::each_has_one_outcome),
    ("promise 1", messages::they_keep_their_order),
    ("promise 1", messages::the_model_sees_the_open_turn),
    ("promise 2", calls::none_runs_unrecorded),
    ("promise 2", calls::none_runs_twice),
    ("promise 2 or 3", calls::results_are_true),
    ("promise 3", outcomes::answers_were_earned),
    ("promise 3", outcomes::reply_files_match),
    ("promise 4", outcomes::failures_have_a_cause),
    ("control", control::each_is_taken_once),
    ("control", control::nothing_begins_while_halted),
    ("time", control::nothing_begins_early),
    ("approvals", control::held_results_wait),
    ("budgets", control::budgets_hold),
    ("escalation", control::remedies_are_tried_once),
    ("notify", control::blocks_and_ends_are_told),
    ("snapshots", loading_equals_replaying),
];

/// A workflow or a batch has no conversation. Its children go through all of [`CHECKS`].
const CHECKS_OF_WORKFLOWS: &[(&str, Check)] = &[
    ("control", control::each_is_taken_once),
    ("control", control::nothing_begins_while_halted),
    ("time", control::nothing_begins_early),
    ("snapshots", loading_equals_replaying),
];

pub fn judge(driver: &Process) -> Result<()> {
    let store = driver.store();
    let tasks = store.ids()?;
    if driver.here()?.ledger.spawned.keys().any(|task| !tasks.contains(task)) {
        driver.here()?.fail("promise 1: a task is gone, though its spawn was acknowledged");
    }
    let mut logs = BTreeMap::new();
    for task in tasks {
        let (records, (state, _)) = (store.records(&task)?, store.load(&task)?);
        let paths = store.paths(&task);
        let mut machine = driver.here()?;
        if machine.files.find(&paths.folder.join("snapshot")).is_ok() {
            machine.tally.add("disk: snapshot compared");
        }
        let Machine { ledger, files, tally, .. } = &mut *machine;
        let verdict = Case::new(&task, &records, &state, ledger, files.files_in(&paths.outbox).collect());
        let verdict = verdict.and_then(|case| {
            coverage::count(&case, tally);
            (if state.flow().is_some() || state.is_batch() { CHECKS_OF_WORKFLOWS } else { CHECKS })
                .iter()
                .try_for_each(|(name, check)| check(&case).map_err(|cause| format!("{name}: {cause}")))
        });
        machine.check(verdict);
        logs.insert(task, records);
    }
    let mut machine = driver.here()?;
    let verdict = dependencies::judge(&logs, &mut machine.tally);
    machine.check(verdict);
    let scenario = machine.scenario.clone();
    if let Some(plan) = &scenario.plan {
        let verdict = workflow::judge(plan, &scenario.task, &logs, &mut machine.tally);
        machine.check(verdict);
    }
    if scenario.has_children {
        let verdict = children::judge(&scenario.task, &logs, &mut machine.tally);
        machine.check(verdict);
    }
    drop(machine);
    if scenario.is_batch {
        let (state, _) = store.load(&scenario.task)?;
        let mut machine = driver.here()?;
        let verdict = batch::judge(&state, &logs, &mut machine.tally);
        machine.check(verdict);
    }
    Ok(())
}

fn loading_equals_replaying(case: &Case<'_>) -> Verdict {
    let mut replayer =
        Replayer::keeping(case.records.iter().filter_map(|it| it.event.returns_to()).collect());
    case.records.iter().try_for_each(|record| replayer.feed(record)).map_err(|error| error.to_string())?;
    let replayed: Option<&State> = replayer.state();
    require!(replayed == Some(case.state), "the loaded state is not that of the whole log");
    Ok(())
}

pub(crate) struct Case<'a> {
    pub task: &'a TaskId,
    pub records: &'a [Record],
    /// What the product makes of the log. It is checked, never trusted.
    pub state: &'a State,
    pub ledger: &'a Ledger,
    pub outbox: BTreeMap<&'a OsString, &'a [u8]>,
    /// As at spawn.
    pub settings: &'a Settings,
    pub messages: BTreeMap<&'a MessageId, &'a UserMessage>,
    pub calls: BTreeMap<CallId, ToolCall>,
    pub turns: Vec<Turn<'a>>,
}

pub(crate) struct Turn<'a> {
    /// Its own message, then those that joined it.
    pub messages: Vec<&'a MessageId>,
    pub records: &'a [Record],
    /// `None` if its messages went back to the queue.
    pub outcome: Option<&'a Outcome>,
}

impl<'a> Case<'a> {
    pub fn new(
        task: &'a TaskId,
        records: &'a [Record],
        state: &'a State,
        ledger: &'a Ledger,
        outbox: BTreeMap<&'a OsString, &'a [u8]>,
    ) -> Result<Self, String> {
        let Some(Event::Created(created)) = records.first().map(|record| &record.event) else {
            return Err("promise 5: the log does not begin with its creation".to_owned());
        };
        let turns = turns(records).map_err(|cause| format!("promise 1: {cause}"))?;
        let (messages, calls) = Default::default();
        let mut case = Self {
            task,
            records,
            state,
            ledger,
            outbox,
            settings: &created.settings,
            messages,
            calls,
            turns,
        };
        for Record { seq, event, .. } in records {
            let id = |index| CallId { reply: *seq, index };
            match event {
                Event::Received(message) => {
                    require!(
                        case.messages.insert(&message.id, message).is_none(),
                        "promise 1: two are {}",
                        message.id
                    )
                }
                Event::Replied(reply) => {
                    case.calls.extend((0..).map(id).zip(calls_of(&reply.parts).cloned()))
                }
                Event::TurnStarted { message } if case.is_shell() => {
                    case.calls.extend(case.messages.get(message).map(|it| (id(0), ToolCall::shell(&it.text))))
                }
                _ => {}
            }
        }
        Ok(case)
    }

    pub fn is_shell(&self) -> bool {
        self.settings.agent == Agent::Shell
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &'a Event> + use<'a> {
        self.records.iter().map(|record| &record.event)
    }

    /// The records after `from` and before `to`.
    pub fn between(&self, from: Seq, to: Seq) -> impl DoubleEndedIterator<Item = &'a Event> + use<'a> {
        let records = self.records.get(from as usize..(to as usize).saturating_sub(1)).unwrap_or_default();
        records.iter().map(|record| &record.event)
    }

    pub fn boot_at(&self, seq: Seq) -> Option<&'a BootId> {
        self.between(0, seq).rev().find_map(|event| match event {
            Event::RunStarted(process) => Some(&process.boot),
            _ => None,
        })
    }

    pub fn token_of(&self, message: &MessageId) -> Option<Token> {
        Token::of_message(&self.messages.get(message)?.text)
    }
}

/// Whether something was done for a message that must be neither dropped nor done anew. A refusal is not.
fn is_work(event: &Event) -> bool {
    match event {
        Event::Replied(reply) => reply.stop != Stop::Refused,
        Event::CallEnded(_) => true,
        _ => false,
    }
}

/// What the model was paid for this event, if it is a reply of any kind or a broken attempt.
fn usage_of(event: &Event) -> Option<&Usage> {
    match event {
        Event::Replied(reply) => Some(&reply.usage),
        Event::Compacted { usage, .. } => Some(usage),
        Event::Validated { usage, .. } => usage.as_ref(),
        Event::ModelFailed(fault) => fault.usage.as_deref(),
        _ => None,
    }
}

fn turns(records: &[Record]) -> Result<Vec<Turn<'_>>, String> {
    let (mut turns, mut open) = (Vec::new(), None::<(usize, Vec<&MessageId>)>);
    for (index, Record { seq, event, .. }) in records.iter().enumerate() {
        let outcome = match (event, &mut open) {
            (Event::TurnStarted { message }, None) => {
                open = Some((index, vec![message]));
                continue;
            }
            (Event::Steered { message }, Some((_, messages))) => {
                messages.push(message);
                continue;
            }
            (Event::TurnEnded { message, outcome, .. }, Some((_, messages))) if messages[0] == message => {
                Some(outcome)
            }
            (Event::Recovered(recovery), Some(_)) if recovery.decision == Decision::RerunMessage => None,
            (Event::TurnStarted { .. } | Event::Steered { .. } | Event::TurnEnded { .. }, _)
            | (Event::Replied(_), None) => return Err(format!("record {seq} does not fit the open turn")),
            _ => continue,
        };
        turns.extend(open.take().map(|(start, messages)| Turn {
            messages,
            records: &records[start..=index],
            outcome,
        }));
    }
    require!(open.is_none(), "a turn never ends");
    Ok(turns)
}
