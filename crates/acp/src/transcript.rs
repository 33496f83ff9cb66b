//! Turns an agent's stream of partial updates into reports, each made once.

use std::{collections::HashMap, io};

use agent_client_protocol::v1::schema::{
    ContentBlock, Meta, PlanEntry, PlanEntryStatus, SessionUpdate, ToolCallContent, ToolCallStatus,
    ToolCallUpdate,
};
use basis_tasks_core::{
    CallEnd, MAX_KEPT_BYTES, MAX_RESULT_BYTES, OutsideCall, PermissionDecision, PlanStep, Report, StepStatus,
    clip,
};
use serde_json::Value;

use crate::{
    failure::{self, Failure, extension},
    presets::Preset,
    rules::{Rules, Tool, Verdict},
    spool::Writer,
};

pub(crate) struct Transcript<'a> {
    rules: Rules<'a>,
    preset: Option<Preset>,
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
    pub failure: Option<Failure>,
    /// gemini has reported usage for a reply, so it will for each one that is whole.
    expects_usage: bool,
    /// From then on, a call may fail without having begun.
    pub is_cancelled: bool,
}

#[derive(Default)]
struct Call {
    id: String,
    tool: Tool,
    title: String,
    args: Value,
    output: String,
    stage: Stage,
    /// The agent said that it runs.
    has_begun: bool,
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
    pub fn new(rules: Rules<'a>, writer: Writer<'a>) -> Self {
        Self {
            preset: Preset::of(&rules.outside_prompt.agent),
            rules,
            writer,
            text: String::new(),
            last_chunk: 0,
            calls: Vec::new(),
            numbers: HashMap::new(),
            unasked: None,
            failure: None,
            expects_usage: false,
            is_cancelled: false,
        }
    }

    pub fn has_running_call(&self) -> bool {
        self.numbers.values().any(|&number| self.calls[number as usize].stage == Stage::Running)
    }

    pub fn last_chunk(&self) -> &str {
        self.text.get(self.last_chunk..).unwrap_or_default()
    }

    pub fn update(&mut self, update: SessionUpdate) -> io::Result<()> {
        self.failure = Failure::after(self.failure, &update);
        match update {
            SessionUpdate::UsageUpdate(_) => self.expects_usage = self.preset == Some(Preset::Gemini),
            // After a call, gemini does not retry a cut reply.
            SessionUpdate::AgentMessageChunk(_) if self.expects_usage => {
                self.failure = Some(Failure::CutStream)
            }
            _ => {}
        }
        if failure::is_retry(&update) {
            self.text.clear();
        }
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
    pub fn ask(
        &mut self,
        update: ToolCallUpdate,
        meta: Option<&Meta>,
    ) -> io::Result<(u32, Option<PermissionDecision>)> {
        let id = update.tool_call_id.to_string();
        if self.numbers.get(&id).is_some_and(|&number| self.calls[number as usize].stage == Stage::Over) {
            self.numbers.remove(&id);
        }
        let number = self.merge(update);
        self.announce(number)?;
        let call = &mut self.calls[number as usize];
        (call.stage, call.has_asked) = (Stage::Waiting, true);
        // A request may show a preview, such as a diff, where a result would stand.
        call.output.clear();
        // MCP tools aside, codex asks only for what its own sandbox would not let it do.
        let leaves_sandbox =
            self.preset == Some(Preset::Codex) && extension(meta, "is_mcp_tool_approval") != true;
        match self.rules.judge(&call.tool) {
            Verdict::Deny => return Ok((number, Some(PermissionDecision::Reject))),
            Verdict::Run if !leaves_sandbox => return Ok((number, Some(PermissionDecision::Allow))),
            Verdict::Run | Verdict::Ask => {}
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
        self.close(number, CallEnd::NotRun, false)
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

    /// Finds a guarded call that began unasked and has no result, such as a background command.
    pub fn check_open_calls(&mut self) {
        let mut open = self.calls.iter().filter(|call| call.has_begun && !call.has_asked);
        if let Some(call) = open.find(|call| self.rules.guard(&call.tool)) {
            self.unasked = Some(call.tool.name().into());
        }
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
        let was_stopped = self.was_stopped_before_running(&update);
        let number = self.merge(update);
        let call = &mut self.calls[number as usize];
        call.has_begun |= status == ToolCallStatus::InProgress && call.stage != Stage::Over;
        // gemini marks every call that it runs unasked as in progress.
        let may_begin_unseen = !self.is_cancelled && self.preset != Some(Preset::Gemini);
        let may_have_run = !was_stopped && (call.has_begun || may_begin_unseen);
        if status != ToolCallStatus::Pending || call.has_args() {
            self.announce(number)?;
        }
        match status {
            ToolCallStatus::Completed => self.close(number, CallEnd::Done, true),
            ToolCallStatus::Failed => self.close(number, CallEnd::Failed, may_have_run),
            _ => Ok(()),
        }
    }

    /// Whether a failure comes from the agent's own checks, which it makes before it would ask.
    fn was_stopped_before_running(&self, update: &ToolCallUpdate) -> bool {
        let claude = extension(update.meta.as_ref(), "claudeCode");
        let output = update.fields.raw_output.as_ref().and_then(Value::as_str).unwrap_or_default();
        match self.preset {
            Some(Preset::Claude) => {
                output.starts_with("<tool_use_error>")
                    || claude["nonExecutionKind"].is_string()
                    || claude["toolResponse"]["decisionReasonType"].is_string()
            }
            // It reports a command that ran as completed, whatever the exit status.
            Some(Preset::Opencode) => true,
            _ => false,
        }
    }

    fn merge(&mut self, update: ToolCallUpdate) -> u32 {
        let (id, fields) = (update.tool_call_id.to_string(), update.fields);
        let number = *self.numbers.entry(id.clone()).or_insert_with(|| {
            let tool = Tool::titled(fields.title.as_deref().unwrap_or_default());
            self.calls.push(Call { id, tool, ..Call::default() });
            self.calls.len() as u32 - 1
        });
        let call = &mut self.calls[number as usize];
        if call.stage == Stage::Over {
            return number;
        }
        call.tool.update(&fields, self.preset);
        if let Some(title) = fields.title {
            call.title = title;
        }
        if let Some(args) = fields.raw_input {
            call.args = args;
        }
        // codex sends a command's output in no other way.
        if let Some(more) = extension(update.meta.as_ref(), "terminal_output_delta")["data"].as_str() {
            call.output.push_str(more);
            if call.output.len() > MAX_KEPT_BYTES {
                call.output = clip(&call.output, 2 * MAX_RESULT_BYTES).into_owned();
            }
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

    fn close(&mut self, number: u32, outcome: CallEnd, may_have_run: bool) -> io::Result<()> {
        let call = &mut self.calls[number as usize];
        if call.stage == Stage::Over {
            return Ok(());
        }
        let Call { tool, output, has_asked, .. } =
            std::mem::replace(call, Call { stage: Stage::Over, ..Call::default() });
        if may_have_run && !has_asked && self.rules.guard(&tool) {
            self.unasked = Some(tool.name().into());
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
        let tool = self.tool.name().into();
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
