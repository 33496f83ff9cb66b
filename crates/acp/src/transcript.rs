//! Turns an agent's stream of partial updates into reports, each made once.

use std::{collections::HashMap, io};

use agent_client_protocol::v1::schema::{
    ContentBlock, PlanEntry, PlanEntryStatus, SessionUpdate, ToolCallContent, ToolCallStatus, ToolCallUpdate,
    ToolKind,
};
use basis_tasks_core::{
    CallEnd, MAX_KEPT_BYTES, MAX_RESULT_BYTES, OutsideCall, OutsidePrompt, PermissionDecision, PlanStep,
    Report, StepStatus, clip,
};
use serde_json::Value;

use crate::spool::Writer;

pub(crate) struct Transcript<'a> {
    outside_prompt: &'a OutsidePrompt,
    pub writer: Writer<'a>,
    /// Streamed since the last report.
    text: String,
    /// Where in `text` its last chunk begins.
    last_chunk: usize,
    calls: Vec<Call>,
    /// The latest call of each id: agents reuse them.
    numbers: HashMap<String, u32>,
    /// A tool that the task's rules guard, and that the agent used without asking.
    pub unasked: Option<String>,
}

#[derive(Default)]
struct Call {
    id: String,
    tool: Tool,
    title: String,
    args: Value,
    output: String,
    stage: Stage,
    has_asked: bool,
    has_waited: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// The model is still writing its arguments.
    #[default]
    Forming,
    Running,
    Waiting,
    Over,
}

impl<'a> Transcript<'a> {
    pub fn new(outside_prompt: &'a OutsidePrompt, writer: Writer<'a>) -> Self {
        Self {
            outside_prompt,
            writer,
            text: String::new(),
            last_chunk: 0,
            calls: Vec::new(),
            numbers: HashMap::new(),
            unasked: None,
        }
    }

    pub fn has_running_call(&self) -> bool {
        self.numbers.values().any(|&number| self.calls[number as usize].stage == Stage::Running)
    }

    pub fn last_chunk(&self) -> &str {
        self.text.get(self.last_chunk..).unwrap_or_default()
    }

    pub fn update(&mut self, update: SessionUpdate) -> io::Result<()> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.say(&text_of(&chunk.content)),
            SessionUpdate::ToolCall(call) => {
                let id = call.tool_call_id.to_string();
                if self
                    .numbers
                    .get(&id)
                    .is_some_and(|&number| self.calls[number as usize].stage == Stage::Over)
                {
                    self.numbers.remove(&id);
                }
                self.progress(call.into())
            }
            SessionUpdate::ToolCallUpdate(update) => self.progress(update),
            SessionUpdate::Plan(plan) => {
                self.writer.report(Report::Planned(plan.entries.into_iter().map(step_of).collect()))
            }
            _ => Ok(()),
        }
    }

    /// Gives the call's number, and the decision unless it is a person's to give.
    pub fn ask(&mut self, mut update: ToolCallUpdate) -> io::Result<(u32, Option<PermissionDecision>)> {
        let id = update.tool_call_id.to_string();
        if self.numbers.get(&id).is_some_and(|&number| self.calls[number as usize].stage == Stage::Over) {
            self.numbers.remove(&id);
        }
        // A request may show a preview, such as a diff, where a result would stand.
        update.fields.content = None;
        let number = self.merge(update);
        self.announce(number)?;
        let call = &mut self.calls[number as usize];
        (call.stage, call.has_asked) = (Stage::Waiting, true);
        if call.tool.is_among(&self.outside_prompt.deny, &call.args) {
            return Ok((number, Some(PermissionDecision::Reject)));
        }
        if !call.tool.is_among(&self.outside_prompt.ask_before, &call.args) {
            return Ok((number, Some(PermissionDecision::Allow)));
        }
        call.has_waited = true;
        self.writer.report(Report::Asked(call.describe(number)))?;
        Ok((number, None))
    }

    pub fn allow(&mut self, number: u32) -> io::Result<()> {
        let call = &mut self.calls[number as usize];
        if call.stage == Stage::Waiting {
            call.stage = Stage::Running;
        }
        if call.has_waited {
            self.writer.report(Report::Allowed { call: number })?;
            self.writer.sync()?;
        }
        Ok(())
    }

    pub fn refuse(&mut self, number: u32, why: &str) -> io::Result<()> {
        self.calls[number as usize].output = why.into();
        self.close(number, CallEnd::NotRun)
    }

    pub fn finish_text(&mut self) -> io::Result<()> {
        if self.text.is_empty() {
            return Ok(());
        }
        self.writer.report(Report::Said(std::mem::take(&mut self.text)))
    }

    /// Names the calls that were announced without arguments, since they may have run all the same.
    pub fn finish_calls(&mut self) -> io::Result<()> {
        (0..self.calls.len() as u32).try_for_each(|number| self.announce(number))
    }

    fn say(&mut self, text: &str) -> io::Result<()> {
        if self.text.len() + text.len() > MAX_KEPT_BYTES {
            return Err(io::Error::other("its reply is longer than 16 MiB"));
        }
        if !text.is_empty() {
            self.last_chunk = self.text.len();
        }
        self.text.push_str(text);
        self.writer.fragment(text)
    }

    fn progress(&mut self, update: ToolCallUpdate) -> io::Result<()> {
        let status = update.fields.status.unwrap_or_default();
        let number = self.merge(update);
        let call = &self.calls[number as usize];
        if status != ToolCallStatus::Pending || call.has_args() {
            self.announce(number)?;
        }
        match status {
            ToolCallStatus::Completed => self.close(number, CallEnd::Done),
            ToolCallStatus::Failed => self.close(number, CallEnd::Failed),
            _ => Ok(()),
        }
    }

    fn merge(&mut self, update: ToolCallUpdate) -> u32 {
        let (id, fields) = (update.tool_call_id.to_string(), update.fields);
        let number = *self.numbers.entry(id.clone()).or_insert_with(|| {
            let mut call = Call { id, ..Call::default() };
            call.tool.name_from_title(fields.title.as_deref().unwrap_or_default());
            self.calls.push(call);
            self.calls.len() as u32 - 1
        });
        let call = &mut self.calls[number as usize];
        if call.stage == Stage::Over {
            return number;
        }
        if let Some(name) = fields.name {
            call.tool.own_name = name.to_ascii_lowercase();
        }
        if let Some(kind) = fields.kind.filter(|&kind| kind != ToolKind::Other) {
            call.tool.kind = kind;
        }
        if let Some(title) = fields.title {
            call.title = title;
        }
        if let Some(args) = fields.raw_input {
            call.args = args;
        }
        let shown = fields.content.iter().flatten().filter_map(shown_text).collect::<Vec<_>>().join("\n");
        match fields.raw_output {
            _ if !shown.is_empty() => call.output = shown,
            Some(Value::String(text)) => call.output = text,
            Some(raw) if call.output.is_empty() => call.output = raw.to_string(),
            _ => {}
        }
        number
    }

    fn announce(&mut self, number: u32) -> io::Result<()> {
        if self.calls[number as usize].stage != Stage::Forming {
            return Ok(());
        }
        self.finish_text()?;
        let call = &mut self.calls[number as usize];
        call.stage = Stage::Running;
        self.writer.report(Report::Called(call.describe(number)))?;
        self.writer.sync()
    }

    fn close(&mut self, number: u32, outcome: CallEnd) -> io::Result<()> {
        let call = &mut self.calls[number as usize];
        if call.stage == Stage::Over {
            return Ok(());
        }
        let Call { tool, args, output, has_asked, .. } =
            std::mem::replace(call, Call { stage: Stage::Over, ..Call::default() });
        let is_guarded = tool.is_among(&self.outside_prompt.deny, &args)
            || tool.is_among(&self.outside_prompt.ask_before, &args);
        if outcome == CallEnd::Done && !has_asked && is_guarded && tool.acts(&args) {
            self.unasked = Some(tool.name(&args).into());
        }
        self.writer.report(Report::Returned {
            call: number,
            outcome,
            text: clip(&output, MAX_RESULT_BYTES).into(),
        })
    }
}

impl Call {
    /// The working directory alone is sent before the model has written anything.
    fn has_args(&self) -> bool {
        self.args.as_object().is_some_and(|args| args.keys().any(|key| key != "cwd"))
    }

    fn describe(&self, number: u32) -> OutsideCall {
        let tool = self.tool.name(&self.args).into();
        OutsideCall { number, id: self.id.clone(), tool, title: self.title.clone(), args: self.args.clone() }
    }
}

pub(crate) fn text_of(content: &ContentBlock) -> String {
    match content {
        ContentBlock::Text(text) => text.text.clone(),
        ContentBlock::ResourceLink(link) => link.uri.clone(),
        _ => "[content that is not text]".into(),
    }
}

fn shown_text(content: &ToolCallContent) -> Option<String> {
    match content {
        ToolCallContent::Content(content) => Some(text_of(&content.content)),
        ToolCallContent::Diff(diff) => Some(format!("Changed {}", diff.path.display())),
        _ => None,
    }
}

fn step_of(entry: PlanEntry) -> PlanStep {
    let status = match entry.status {
        PlanEntryStatus::InProgress => StepStatus::Active,
        PlanEntryStatus::Completed => StepStatus::Done,
        _ => StepStatus::Pending,
    };
    PlanStep::new(entry.content, status)
}

pub(crate) const ALL: &str = "all";

#[derive(Default)]
pub(crate) struct Tool {
    pub kind: ToolKind,
    /// In lower case. Empty if the agent gave none.
    pub own_name: String,
}

impl Tool {
    /// Agents that send no name begin a call's first title with it.
    pub fn name_from_title(&mut self, title: &str) {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        self.own_name = title.split(|c| !is_in_name(c)).next().unwrap_or_default().to_ascii_lowercase();
    }

    pub fn name(&self, args: &Value) -> &str {
        match (self.kind, self.own_name.as_str()) {
            (ToolKind::Execute, _) | (ToolKind::Other, "shell" | "bash") => "shell",
            (ToolKind::Edit | ToolKind::Other, "write") => "write_file",
            (ToolKind::Edit | ToolKind::Delete | ToolKind::Move, _) | (ToolKind::Other, "edit") => {
                "edit_file"
            }
            (ToolKind::Read, _) | (ToolKind::Other, "read") => "read_file",
            (ToolKind::Other, _) if args["command"].is_string() => "shell",
            (_, "") => "tool",
            (_, own) => own,
        }
    }

    pub fn is_among(&self, names: &[String], args: &Value) -> bool {
        // The protocol does not tell a write from an edit, so a rule about either covers both.
        let changes_files = |name: &str| matches!(name, "write_file" | "edit_file");
        let ours = self.name(args);
        names.iter().any(|name| {
            name == ALL
                || name == ours
                || name.eq_ignore_ascii_case(&self.own_name)
                || (changes_files(name) && changes_files(ours))
        })
    }

    /// Whether it can change anything. Agents commonly read and think without asking.
    pub fn acts(&self, args: &Value) -> bool {
        matches!(self.name(args), "shell" | "write_file" | "edit_file")
    }
}

/// goose ends a turn that failed as it does one that succeeded, with the trouble as its last words. This is
/// how each such notice begins and ends, in 1.50.0. Each comes as one chunk, unlike a model's own text.
const GOOSE_FAILURES: [(&str, &str); 5] = [
    ("Ran into this error: ", "a transient or recoverable error."),
    ("Ran into this error trying to compact: ", "create a new session"),
    ("", "\n\nPlease resend your message to try again."),
    ("The model returned an empty response.", "resend your message to continue."),
    ("Unable to continue: Context limit still exceeded", ""),
];

pub(crate) fn is_goose_failure(chunk: &str) -> bool {
    GOOSE_FAILURES.iter().any(|(start, end)| chunk.starts_with(start) && chunk.trim_end().ends_with(end))
}

pub(crate) fn is_goose_turn_limit(chunk: &str) -> bool {
    chunk.starts_with("I've reached the maximum number of actions I can do without user input.")
}
