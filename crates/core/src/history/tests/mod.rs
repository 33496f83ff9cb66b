//! The real reducer, with a task in which "the files" are a number.

mod examples;
mod properties;

use std::sync::Arc;

use crate::*;

struct Fixture {
    records: Vec<Record>,
    state: State,
    /// Each command changes it.
    files: u64,
    snapshots_taken: usize,
}

impl Fixture {
    fn new(policy: Policy, has_worktree: bool) -> Self {
        let model = ModelSpec { provider: "p".into(), base_url: "u".into(), model: "m".into() };
        let settings = Settings { models: vec![model], policy, ..Settings::default() };
        let model_context = ModelContext { tools: builtin_tools().into(), ..ModelContext::default() };
        let created = Created::new(TaskId::from_seed("origin"), "go", settings, model_context);
        let mut task = Self::load(vec![record(1, Event::Created(Box::new(created)))], 0);
        if has_worktree {
            task.add(HistoryEvent::WorktreePlanned(Box::new(worktree())).into());
        }
        task.add(Event::Received(Arc::new(UserMessage::new(MessageId::prompt(), "go"))));
        task
    }

    /// Goes through the stored form, as a log does.
    fn load(records: Vec<Record>, files: u64) -> Self {
        let records: Vec<Record> = serde_json::from_str(&serde_json::to_string(&records).unwrap()).unwrap();
        let state = Timeline::of(&records).unwrap().state().clone();
        Self { records, state, files, snapshots_taken: 0 }
    }

    fn timeline(&self) -> Timeline<&Vec<Record>> {
        Timeline::of(&self.records).unwrap()
    }

    fn ids(&self) -> Vec<Seq> {
        self.timeline().checkpoints().iter().map(|checkpoint| checkpoint.id).collect()
    }

    fn add(&mut self, event: Event) {
        let record = record(self.state.seq + 1, event);
        self.records.push(record.clone());
        match record.event.returns_to() {
            Some(_) => self.state = self.timeline().state().clone(),
            None => apply(&mut self.state, &record).unwrap(),
        }
    }

    fn send(&mut self, text: &str) {
        self.add(Event::Received(Arc::new(UserMessage::new(format!("m{}", self.state.seq).into(), text))));
    }

    fn control(&mut self, control: Control) {
        if let Ok(event) = decide(&self.state, control) {
            self.add(event);
        }
    }

    /// Takes one step, in which a model would call `tools`, or answer if there are none. False at rest.
    fn step(&mut self, tools: &[&str]) -> bool {
        let event = match next(&self.state, self.state.time) {
            Step::Rest | Step::WaitUntil(_) => return false,
            Step::Record(event) => event,
            Step::Post(dispatch) => dispatch.receipt,
            Step::WriteReply(pending_reply) => Event::ReplyWritten { id: pending_reply.id },
            Step::Perform(effect) => self.perform(effect, tools),
        };
        self.add(event);
        true
    }

    /// Runs to rest. The model calls `tools` once, and then answers.
    fn run(&mut self, tools: &[&str]) {
        while self.step(if self.state.conversation.last_result().is_some() { &[] } else { tools }) {}
    }

    fn perform(&mut self, effect: Effect, tools: &[&str]) -> Event {
        let seq = self.state.seq;
        match effect {
            Effect::Ask { question, .. } => {
                let arguments = format!(r#"{{"command":"run {seq}","path":"p","question":"q"}}"#);
                let call = |name: &&str| ToolCall {
                    name: (*name).into(),
                    arguments: arguments.clone(),
                    ..ToolCall::shell("")
                };
                let parts = [Part::text(format!("said {seq}"))]
                    .into_iter()
                    .chain(tools.iter().map(call).map(Part::Call));
                question.answered(Ok(Reply {
                    parts: parts.collect(),
                    stop: Stop::Finished,
                    usage: Usage::default(),
                }))
            }
            Effect::Run { folder, purpose, .. }
            | Effect::Await { folder, purpose }
            | Effect::Stop { folder, purpose } => {
                self.files = seq;
                let finished = Finished {
                    exit: Exit::Code(0),
                    output: "ran".into(),
                    stdout: None,
                    duration_ms: Span::ZERO,
                };
                purpose.ended(folder, finished)
            }
            Effect::Inspect { folder } => Event::Inspected { folder, trace: Trace::Exited },
            Effect::Read { call, .. } => Event::CallEnded(CallResult::new(call, Ok("read".into()))),
            Effect::Files(FilesEffect::Restore(files)) => {
                self.files = files.0.parse().unwrap();
                HistoryEvent::Restored.into()
            }
            Effect::Files(_) => {
                self.snapshots_taken += 1;
                HistoryEvent::Snapshotted { files: self.snapshot(), left_out: None }.into()
            }
            other => panic!("no test asks for {other:?}"),
        }
    }

    fn snapshot(&self) -> SnapshotId {
        SnapshotId(self.files.to_string())
    }

    fn restore(&mut self) {
        while self.state.has_files_to_update() {
            self.step(&[]);
        }
    }

    fn rewind(&mut self, to: Seq) {
        self.add(Event::RunEnded { to_wait: false });
        let edited = Some(self.snapshot())
            .filter(|now| self.state.conversation.worktree.files.as_ref().is_some_and(|then| then != now));
        for event in self.timeline().plan_rewind(to, edited).unwrap() {
            self.add(event);
        }
        self.restore();
    }

    fn fork(&self, at: Seq) -> Self {
        let new = NewFork {
            id: TaskId::from_seed("fork"),
            name: None,
            settings: self.state.settings.clone(),
            worktree: self.state.lifecycle.history.worktree.clone(),
            time: self.state.time,
        };
        let mut fork = Self::load(self.timeline().plan_fork(at, new).unwrap().log(&self.records), 0);
        fork.restore();
        fork
    }

    fn update(&mut self, update: Update) -> Result<(), HistoryRefusal> {
        let edits = self.timeline().plan_edits(vec![update])?;
        let files = self.state.conversation.worktree.files.as_ref().map(|_| self.snapshot());
        self.add(HistoryEvent::Updated { edits, files }.into());
        Ok(())
    }

    fn task_state(&self) -> TaskState {
        self.state.task_state(false, self.state.time)
    }
}

fn record(seq: Seq, event: Event) -> Record {
    Record { seq, time: Timestamp::from_unix_millis(seq.cast_signed()), receipt: None, event }
}

fn worktree() -> WorktreeSpec {
    WorktreeSpec {
        is_base_named: false,
        instructions: None,
        repository: "/r/.git".into(),
        checkout: "/r".into(),
        root: "/w".into(),
        branch: "b".into(),
        base: "0".into(),
        author_name: "a".into(),
        author_email: "a@example.com".into(),
        setup: Some("prepare".into()),
        copy: Vec::new(),
    }
}

fn policy(ask_before: bool, ask_after: bool) -> Policy {
    let shell = |is_on: bool| ToolSet(is_on.then(|| SHELL.to_owned()).into_iter().collect());
    Policy { ask_before: shell(ask_before), ask_after: shell(ask_after), ..Policy::default() }
}
