//! A task's updates as a conversation that people read. What came live is not shown again from the log.

use std::{mem, sync::Arc};

use basis_tasks_runtime::{
    Call, CallId, EventKind, FeedItem, MessageId, Outcome, Pending, PlanStep, Recovery, Remedy, Seq, Span,
    StepStatus, Subject, TaskEvent, Verdict,
};

use super::{
    Line, Page,
    fold::GUTTER,
    recovery::{self, Tense},
    rich::{self, Rich},
};
use crate::render::{Screen, Tone, counted, one_line, pending_call};

#[derive(Debug, Default)]
pub struct Transcript {
    pub page: Page,
    /// Without it, the text is only ever added to, as a pipe needs.
    rich: Option<Rich>,
    /// What has been shown of the reply that is streaming in.
    streamed: String,
    /// The call whose heading has been shown.
    headed: Option<CallId>,
    /// The last message. For the shell agent it is the command, and needs no other heading.
    message: Option<Arc<str>>,
    has_streamed_output: bool,
    /// Whether the turn's last reply or command stands for its answer.
    has_shown_answer: bool,
    has_run_check: bool,
    /// The last agent left because a call waited for a person. That the next one goes on needs no note.
    has_asked_person: bool,
    /// The last call that was shown as waiting for a person.
    asked: Option<Pending>,
    plan: Vec<PlanStep>,
}

impl Transcript {
    /// For a terminal that can redraw a [`draft`](Self::draft).
    pub fn rich(screen: Screen, can_fold: bool) -> Self {
        Self { rich: Some(Rich::new(screen.has_colour, can_fold)), ..Self::default() }
    }

    pub fn set_columns(&mut self, columns: usize) {
        if self.rich.is_some() {
            self.page.set_columns(columns);
        }
    }

    /// The rows that follow the page and may still change.
    pub fn draft(&self) -> Vec<Line> {
        self.rich.as_ref().map(|rich| rich.draft(self.page.columns())).unwrap_or_default()
    }

    /// Puts the draft on the page as it stands.
    pub fn finish(&mut self) {
        if let Some(rich) = &mut self.rich {
            rich.end_reply(&mut self.page, &mem::take(&mut self.streamed));
            rich.end_output(&mut self.page);
        }
    }

    pub fn open_fold(&mut self) {
        if !self.rich.as_mut().is_some_and(|rich| rich.open_fold(&mut self.page)) {
            self.note(Tone::Faint, "Nothing more is folded.");
        }
    }

    /// Shows the call that waits, unless it has been shown as it is now. Nobody is to approve it unseen.
    pub fn ensure_shown(&mut self, reason: &str, pending: &Pending) {
        if self.asked.as_ref().is_none_or(|asked| (asked.id, &asked.args) != (pending.id, &pending.args)) {
            self.block(reason, Some(pending));
        }
    }

    pub fn add(&mut self, item: &FeedItem) {
        match item {
            FeedItem::Event(event) => {
                self.prepare_for(event);
                self.event(&event.kind);
            }
            FeedItem::Text(text) => self.say(text),
            FeedItem::TextDropped => self.drop_text(),
            FeedItem::Output(text) => {
                self.has_streamed_output = true;
                self.output(text);
            }
            FeedItem::OutputSkipped { bytes, .. } => {
                let remark = format!("[… {bytes} bytes left out …]");
                match &mut self.rich {
                    Some(rich) => rich.remark_in_output(&remark),
                    None => self.page.item((Tone::Faint, GUTTER), Tone::Faint, &remark),
                }
            }
            _ => {}
        }
    }

    /// A remark of ours, as opposed to the task's own words.
    pub fn note(&mut self, tone: Tone, text: &str) {
        self.page.item((tone, if tone == Tone::Faint { "· " } else { "! " }), tone, text);
    }

    pub fn note_skipped(&mut self, records: Seq) {
        self.note(
            Tone::Faint,
            &format!("The first {records} records of this long log are left out; --all shows them."),
        );
    }

    /// Output that no result has closed goes on the page before the next thing begins, and so does the time.
    fn prepare_for(&mut self, event: &TaskEvent) {
        use EventKind::{CallStarted, Cancelled, CheckStarted, Ended, Message, Reply, Step, StepStarted};
        let Some(rich) = &mut self.rich else { return };
        let begins = matches!(event.kind, Message { .. } | CallStarted { .. } | CheckStarted { .. });
        if begins || matches!(event.kind, Reply { .. } | Ended { .. } | Cancelled) {
            rich.end_output(&mut self.page);
        }
        let is_told = begins || matches!(event.kind, Reply { .. } | StepStarted { .. } | Step { .. });
        if is_told && self.streamed.is_empty() {
            rich.tell_time(&mut self.page, event.time, matches!(event.kind, Message { .. }));
        }
    }

    fn event(&mut self, kind: &EventKind) {
        match kind {
            EventKind::AgentCrashed { pid, .. } => {
                self.note(Tone::Warning, &format!("The agent (pid {pid}) died."))
            }
            EventKind::Recovered { recovery, after_crash, .. } => self.recover(recovery, *after_crash),
            EventKind::Queued { message, text, .. } => {
                self.note(Tone::Faint, &format!("Queued {message}: {}", one_line(text, 60)));
            }
            EventKind::Message { text, steered, .. } => {
                match &mut self.rich {
                    Some(rich) => rich.set_heading(text),
                    None => self.page.gap(),
                }
                self.page.item((Tone::Busy, if *steered { ">> " } else { "> " }), Tone::Strong, text);
                self.page.gap();
                (self.message, self.has_shown_answer) = (Some(text.clone()), false);
            }
            EventKind::Ended { message, outcome, .. } => self.end(message, outcome),

            EventKind::Reply { text, .. } => self.reply(text),
            EventKind::Retry { delay_ms, cause, .. } => {
                self.note(Tone::Warning, &format!("Asking again in {delay_ms}: {cause}"));
            }
            EventKind::ModelSwitched { model, cause, .. } => {
                self.note(Tone::Warning, &format!("Switched to {model}: {cause}"))
            }
            EventKind::Compacted { .. } => {
                self.note(Tone::Faint, "The conversation was summarised to make room.")
            }

            EventKind::CallStarted { call, .. } => {
                self.has_streamed_output = false;
                self.head(call);
            }
            EventKind::Call { call, success: true, .. } if call.tool == "plan" => {}
            EventKind::Call { call, success, duration_ms, output, ending, .. } => {
                self.head(call);
                match ending {
                    Some(ending) => self.end_command(*success, output, ending, *duration_ms),
                    None => self.result(call, *success, output),
                }
                self.has_shown_answer = ending.is_some();
            }
            EventKind::Plan { steps, .. } => self.plan(steps),

            EventKind::Child { task, .. } => {
                self.note(Tone::Faint, &format!("Started the child task {task}."))
            }
            EventKind::StepStarted { step, task, .. } => {
                self.page.item((Tone::Busy, "▸ "), Tone::Plain, &format!("{step} (task {task})"))
            }
            EventKind::Step { step, success, output, .. } => {
                let mark = if *success { (Tone::Good, "✓ ") } else { (Tone::Bad, "✗ ") };
                self.heading(mark, step);
                match &mut self.rich {
                    Some(rich) if !success => rich.whole_output(&mut self.page, output),
                    _ => self.glimpse(output),
                }
            }

            EventKind::CheckStarted { command, .. } => {
                (self.has_streamed_output, self.has_run_check) = (false, true);
                self.heading((Tone::Busy, "check $ "), command);
            }
            EventKind::Check { success, duration_ms, output, ending, .. } => {
                self.end_command(*success, output, ending.as_deref().unwrap_or("ended"), *duration_ms);
            }
            EventKind::Validated { subject, verdict, .. } => self.verdict(*subject, verdict),
            EventKind::Remedied { remedy: Remedy::Alternative, .. } => {
                self.note(Tone::Faint, "The failure goes to the next model, if there is one.");
            }
            EventKind::Remedied { .. } => self.note(Tone::Faint, "The model is shown the failure."),

            EventKind::Paused { now: false, .. } => self.note(Tone::Warning, "Paused."),
            EventKind::Paused { now: true, .. } => {
                self.note(Tone::Warning, "Paused, without waiting for any command.")
            }
            EventKind::Resumed => self.note(Tone::Faint, "Resumed."),
            EventKind::Blocked { reason, pending, .. } => self.block(reason, pending.as_deref()),
            EventKind::Approved { call, .. } => self.note(Tone::Faint, &format!("Approved {call}.")),
            EventKind::Cancelled => self.note(Tone::Bad, "Cancelled."),
            EventKind::Note { text, .. } => {
                let local = self.rich.as_ref().and_then(|_| rich::with_local_time(text));
                self.note(Tone::Faint, local.as_deref().unwrap_or(text));
            }
            _ => {}
        }
    }

    fn recover(&mut self, recovery: &Recovery, after_crash: bool) {
        if mem::take(&mut self.has_asked_person) && !after_crash {
            return;
        }
        let lead = if after_crash { "Recovered." } else { "Taken up again." };
        let told = recovery::sentences(recovery, Tense::Done).join("\n");
        self.page.item((Tone::Good, "↻ "), Tone::Good, &format!("{lead} {told}"));
    }

    fn say(&mut self, text: &str) {
        let is_first = self.streamed.is_empty() && !text.is_empty();
        self.streamed.push_str(text);
        if let Some(rich) = &mut self.rich {
            return rich.stream_reply(&mut self.page, &self.streamed);
        }
        if is_first {
            self.page.gap();
        }
        self.page.flow("  ", Tone::Plain, text);
    }

    fn reply(&mut self, text: &str) {
        self.message = None;
        if !text.starts_with(&self.streamed) {
            self.drop_text();
        }
        let has_words = !text.trim().is_empty();
        match &mut self.rich {
            Some(rich) => rich.end_reply(&mut self.page, text),
            None if has_words => self.say(&text[self.streamed.len()..]),
            None => {}
        }
        if has_words {
            self.page.gap();
        }
        self.page.end_line();
        self.streamed.clear();
        self.has_shown_answer = true;
    }

    fn drop_text(&mut self) {
        if !self.streamed.is_empty() {
            self.finish();
            self.streamed.clear();
            self.note(Tone::Faint, "That reply was cut off, and does not count.");
        }
    }

    fn end(&mut self, message: &MessageId, outcome: &Outcome) {
        let subject =
            if message.is_prompt() { "The prompt".to_owned() } else { format!("Message {message}") };
        let (verb, cause) = match outcome {
            Outcome::Answered(_) if self.has_shown_answer => return,
            Outcome::Answered(answer) => return self.reply(answer),
            // The failed command's output has just been shown.
            Outcome::Failed(cause) if self.has_shown_answer => {
                ("failed", cause.lines().last().unwrap_or_default())
            }
            Outcome::Withdrawn(cause) => ("was withdrawn", &**cause),
            Outcome::Rejected(cause) => ("was rejected", &**cause),
            other => ("failed", &**other.text()),
        };
        self.page.item((Tone::Bad, "✗ "), Tone::Bad, &format!("{subject} {verb}: {cause}"));
    }

    fn head(&mut self, call: &Call) {
        let is_message = self.message.take().is_some_and(|text| call.args["command"] == *text);
        if self.headed.replace(call.id) != Some(call.id) && !is_message {
            match (call.tool.as_str(), text(call, "command"), text(call, "path")) {
                ("shell", Some(command), _) => self.heading((Tone::Busy, "$ "), command),
                (tool, _, path) => {
                    let subject = path.map_or_else(|| call.args.to_string(), str::to_owned);
                    self.heading(
                        (Tone::Busy, "• "),
                        &one_line(&format!("{tool} {subject}"), GLIMPSE_COLUMNS),
                    );
                }
            }
        }
    }

    fn heading(&mut self, mark: (Tone, &str), text: &str) {
        self.page.item(mark, Tone::Strong, text);
        self.rich.iter_mut().for_each(|rich| rich.set_heading(text));
    }

    fn output(&mut self, text: &str) {
        match &mut self.rich {
            Some(rich) => rich.output(&mut self.page, text),
            None => show_output(&mut self.page, text),
        }
    }

    /// The result of a call that is no command.
    fn result(&mut self, call: &Call, success: bool, output: &str) {
        let Self { page, rich, asked, .. } = self;
        let argument = |name| text(call, name).unwrap_or_default();
        let was_shown = asked.as_ref().is_some_and(|asked| (asked.id, &asked.args) == (call.id, &call.args));
        if let Some(rich) = rich {
            // An outside agent's commands have no ending.
            if call.tool == "shell" && (success || output.lines().nth(1).is_some()) {
                rich.whole_output(page, output);
                if !success {
                    show_ending(page, false, "failed", Span::ZERO);
                }
                return;
            } else if success && !was_shown && rich.change(page, call) {
                return;
            }
        }
        match call.tool.as_str() {
            _ if !success => page.item((Tone::Bad, "  ✗ "), Tone::Plain, output),
            "ask_user" => page.item((Tone::Good, "  ✓ "), Tone::Plain, output),
            "read_file" => {
                page.item((Tone::Good, "  ✓ "), Tone::Faint, &counted(output.lines().count(), "line"))
            }
            _ if rich.is_some() => self.glimpse(output),
            "shell" => page.flow(GUTTER, Tone::Plain, output),
            "write_file" if text(call, "content").is_some() => {
                glimpse(page, Tone::Good, "+ ", argument("content"))
            }
            "edit_file" if text(call, "new").is_some() => {
                glimpse(page, Tone::Bad, "- ", argument("old"));
                glimpse(page, Tone::Good, "+ ", argument("new"));
            }
            _ => self.glimpse(output),
        }
    }

    fn glimpse(&mut self, text: &str) {
        match &mut self.rich {
            Some(rich) => rich.result(&mut self.page, text),
            None => glimpse(&mut self.page, Tone::Plain, "", text),
        }
    }

    fn end_command(&mut self, success: bool, output: &str, ending: &str, duration: Span) {
        if !mem::take(&mut self.has_streamed_output) {
            self.output(output);
        }
        self.rich.iter_mut().for_each(|rich| rich.end_output(&mut self.page));
        show_ending(&mut self.page, success, ending, duration);
    }

    /// Shows a new plan whole. Progress within it belongs to the status line.
    fn plan(&mut self, steps: &[PlanStep]) {
        let earlier = mem::replace(&mut self.plan, steps.to_vec());
        let is_same_plan = earlier.iter().map(|step| &step.title).eq(steps.iter().map(|step| &step.title));
        for step in steps.iter().filter(|step| !is_same_plan || !earlier.contains(step)) {
            let (tone, mark) = match step.status {
                StepStatus::Done => (Tone::Good, "[x] "),
                StepStatus::Active => (Tone::Busy, "[>] "),
                _ => (Tone::Faint, "[ ] "),
            };
            self.page.item((tone, mark), Tone::Faint, &step.title);
        }
    }

    fn verdict(&mut self, subject: Subject, verdict: &Verdict) {
        let has_run_check = mem::take(&mut self.has_run_check);
        let lead = match subject {
            _ if verdict.passed && !has_run_check && verdict.confidence >= 1.0 => return,
            Subject::Answer if verdict.passed => {
                return self.note(Tone::Faint, "The answer passed validation.");
            }
            _ if verdict.passed => return,
            Subject::Call => "The check after this call failed.",
            Subject::StuckLoop => "The model is stuck in a loop.",
            _ => "The answer did not pass validation.",
        };
        let issues =
            verdict.issues.iter().map(|issue| one_line(issue.lines().next().unwrap_or_default(), 300));
        self.note(Tone::Warning, &[lead.to_owned()].into_iter().chain(issues).collect::<Vec<_>>().join("\n"));
    }

    fn block(&mut self, reason: &str, pending: Option<&Pending>) {
        (self.has_asked_person, self.asked) = (pending.is_some(), pending.cloned());
        match pending {
            Some(Pending { id, question: Some(question), .. }) => {
                self.headed = Some(*id);
                self.page.item((Tone::Warning, "? "), Tone::Strong, question);
            }
            Some(pending) => {
                self.page.item((Tone::Warning, "? "), Tone::Warning, &format!("Blocked: {reason}"));
                match self.rich {
                    Some(_) => rich::show_pending(&mut self.page, pending),
                    None => self.page.item((Tone::Plain, "  "), Tone::Strong, &pending_call(pending)),
                }
            }
            None => self.note(Tone::Warning, &format!("Blocked: {reason}")),
        }
    }
}

/// Of a file's new text, or an added tool's result. `logs --json` has all of it.
const GLIMPSE_LINES: usize = 12;
const GLIMPSE_COLUMNS: usize = 300;

fn text<'a>(call: &'a Call, name: &str) -> Option<&'a str> {
    call.args.get(name)?.as_str()
}

/// More of a command's output. Each state of a progress bar, which ends in a bare CR, gets a line.
fn show_output(page: &mut Page, text: &str) {
    for part in text.replace("\r\n", "\n").split_inclusive('\r') {
        page.flow(GUTTER, Tone::Plain, part.trim_end_matches('\r'));
        if part.ends_with('\r') {
            page.end_line();
        }
    }
}

fn show_ending(page: &mut Page, success: bool, ending: &str, duration: Span) {
    let mark = if success { (Tone::Good, "  ✓ ") } else { (Tone::Bad, "  ✗ ") };
    let took = if duration == Span::ZERO { String::new() } else { format!(" · {duration}") };
    page.item(mark, if success { Tone::Faint } else { Tone::Plain }, &format!("{ending}{took}"));
}

fn glimpse(page: &mut Page, tone: Tone, sign: &str, text: &str) {
    let mut lines = text.lines();
    for line in lines.by_ref().take(GLIMPSE_LINES) {
        let start = &line[..line.floor_char_boundary(GLIMPSE_COLUMNS)];
        page.flow(
            GUTTER,
            tone,
            &format!("{sign}{start}{}\n", if start.len() < line.len() { "…" } else { "" }),
        );
    }
    if let more @ 1.. = lines.count() {
        page.flow(GUTTER, Tone::Faint, &format!("… {}\n", counted(more, "more line")));
    }
}
