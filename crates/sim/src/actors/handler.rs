//! Effects, carried out on the simulated model and tools, and the real keepers.

use std::{io, sync::Arc};

use basis_tasks_core::{
    Block, BlockKind, Budgets, CallId, CallResult, Control, Created, Digest, Effect, Event, Guard, Job, Mail,
    MessageId, Purpose, Record, Seq, Settings, Span, State, TaskId, UserMessage,
    children::{self, ChildPurpose, ChildrenEffect, ChildrenEvent, Lineage, OtherTasks},
};
use basis_tasks_runtime::{
    engine::{Clock, Handler, Interim},
    internal::{collect_child, end_of_wait, unsent_update},
};
use basis_tasks_store::{Env, Error, Store};
use basis_tasks_tools::Keepers;

use super::{
    keepers::{self, KeeperHost},
    model,
};
use crate::{
    ledger::Token,
    machine::Role,
    process::{Killed, Process},
};

pub struct SimHandler<'a> {
    process: &'a Process,
    keepers: Keepers<KeeperHost>,
    /// The commands that were open at the last sync. `None` before the first.
    open: Option<Vec<Seq>>,
}

impl Handler for SimHandler<'_> {
    async fn perform(&mut self, effect: Effect, state: Arc<State>, _: &Interim) -> Event {
        // The error is the disk's, or else the agent was killed and can record nothing.
        let blocked = |error: io::Error| Event::blocked(BlockKind::Storage, error.to_string());
        self.try_perform(effect, &state).await.unwrap_or_else(blocked)
    }

    fn synced(&mut self, state: &State) {
        let open = state.lifecycle.open_folders();
        match self.open.replace(open.clone()) {
            Some(before) => {
                before.iter().filter(|it| !open.contains(it)).for_each(|it| self.keepers.release(*it))
            }
            None => self.keepers.sweep(&open),
        }
    }
}

impl<'a> SimHandler<'a> {
    pub fn new(process: &'a Process, task: &'a TaskId) -> Self {
        Self { process, keepers: keepers::of_agent(process, task), open: None }
    }

    async fn try_perform(&mut self, effect: Effect, state: &State) -> io::Result<Event> {
        let process = self.process;
        let is_recovering = state.lifecycle.turn_is_inherited;
        process.here()?.living.entry(process.pid).and_modify(|slot| slot.is_recovering = is_recovering);
        Ok(match effect {
            Effect::Ask { question, request } => {
                let answer = model::ask(process, &question, &request).await?;
                question.answered(answer)
            }
            Effect::Run { folder, purpose, job } => self.run(folder, purpose, job).await?,
            Effect::Await { folder, purpose } => {
                purpose.ended(folder, self.keepers.wait(folder, purpose.wants_stdout()).await?)
            }
            Effect::Stop { folder, purpose } => {
                purpose.ended(folder, self.keepers.stop(folder, purpose.wants_stdout()).await?)
            }
            Effect::Inspect { folder } => {
                Event::Inspected { folder, trace: self.keepers.settle_trace(folder).await? }
            }
            Effect::Background(effect) => self.keepers.perform(effect, state).await?,
            Effect::AwaitTasks(_) => loop {
                if let Some(event) = end_of_wait(&process.store(), state) {
                    break event;
                }
                process.pass(Span::from_millis(250)).await?;
            },
            Effect::EndProcesses => {
                self.keepers.end_all().await?;
                Event::ProcessesEnded
            }
            Effect::Read { call, file } => {
                self.use_tool(call, "read_file", &file.path.to_string_lossy(), 0).await?
            }
            Effect::ResolvePaths { call, path, folders } => {
                let folders = folders.into_iter().map(|it| (it.clone(), it)).collect();
                let real = basis_tasks_core::rules::RealPaths { file: path.clone(), folders };
                Event::PathsResolved { call, path, real }
            }
            Effect::Prepare { call, .. } => {
                Event::ChangePrepared { call, guard: Guard { before: None, after: Digest::of("") } }
            }
            Effect::Change { call, change, .. } => {
                self.use_tool(call, "write_file", &change.path().to_string_lossy(), 0).await?
            }
            Effect::CallTool { call, tool } => self.use_tool(call, &tool.name, &tool.arguments, 2000).await?,
            Effect::Children(effect) => perform(process, effect, state).await?,
            other => {
                process.here()?.fail(format!("the simulator has no handler for {other:?}"));
                return Err(Killed.into());
            }
        })
    }

    async fn run(&mut self, folder: Seq, purpose: Purpose, job: Job) -> io::Result<Event> {
        if purpose != Purpose::Notify && self.process.here()?.fault(60) {
            let block = Some(Block::new(BlockKind::Error, "the working directory is missing"));
            return Ok(Event::CommandDropped { folder, block });
        }
        self.keepers.run_for(&purpose, folder, &job, None).await
    }

    /// A tool that works inside the agent, for up to `millis`. Arguments with no token name a missing file.
    async fn use_tool(
        &self,
        call: CallId,
        tool: &str,
        arguments: &str,
        millis: u64,
    ) -> Result<Event, Killed> {
        let Some(token) = Token::find(arguments) else {
            return Ok(Event::CallEnded(CallResult::new(call, Err("no such file".to_owned()))));
        };
        let span = {
            let mut machine = self.process.act(format_args!("{tool} {token}"))?;
            let scenario = machine.scenario.clone();
            let verdict = machine.ledger.begin(token, tool, &scenario.settings.policy);
            machine.check(verdict);
            machine.chance.span(millis)
        };
        self.process.pass(span).await?;
        self.process.here()?.ledger.completed.insert(token);
        Ok(Event::CallEnded(CallResult::new(call, Ok(format!("did {token}")))))
    }
}

/// Above every token that the ledger gives out.
const FIRST_STEP_TOKEN: u64 = 1 << 40;

pub async fn perform(agent: &Process, effect: ChildrenEffect, state: &State) -> Result<Event, Killed> {
    Ok(match effect {
        ChildrenEffect::Start { child, purpose } => match start(agent, state, &child, &purpose) {
            Ok(outcome) => {
                agent.here()?.notify(&Role::Supervisor);
                purpose.started(child, outcome)
            }
            Err(error) => Event::blocked(BlockKind::Error, error.to_string()),
        },
        ChildrenEffect::Watch(children) => loop {
            agent.pass(Span::from_secs(1)).await?;
            if let Some(update) =
                children.iter().find_map(|child| unsent_update(&agent.store(), state, child))
            {
                break ChildrenEvent::UpdateReceived(Box::new(update)).into();
            }
        },
        ChildrenEffect::RefreshUsage => {
            ChildrenEvent::UsageRefreshed(children::refresh_usage(state, &mut Logs(agent))).into()
        }
        ChildrenEffect::Collect { child, call } => collect_child(&agent.store(), &child, call),
    })
}

/// The inner error is a refusal, which fails the step or the call.
fn start(
    agent: &Process,
    parent: &State,
    id: &TaskId,
    purpose: &ChildPurpose,
) -> Result<Result<(), String>, Error> {
    let scenario = agent.here()?.scenario.clone();
    let settings = Settings { budgets: Budgets::default(), ..scenario.settings.clone() };
    let (step, token) = match purpose {
        ChildPurpose::Step(unit) => {
            (Some(unit.clone()), Token(FIRST_STEP_TOKEN + parent.lifecycle.children.by_id[id].spawned_at))
        }
        ChildPurpose::Call { prompt, .. } => {
            let token = Token::find(prompt).expect("the model's prompt is a token");
            let mut machine = agent.here()?;
            let verdict = machine.ledger.begin(token, children::SPAWN_TASK, &settings.policy);
            machine.check(verdict);
            (None, token)
        }
    };
    let lineage = match parent.lineage_of_child() {
        Ok(lineage) => Lineage { step, ..lineage },
        Err(refusal) => return Ok(Err(refusal.to_string())),
    };
    let text = format!("message {token} ends");
    let created = Created {
        parent: Some(parent.task.id.clone()),
        lineage,
        ..Created::new(id.clone(), &text, settings, scenario.model_context())
    };
    let events = [
        Event::Created(Box::new(created)),
        Event::Received(Arc::new(UserMessage::new(MessageId::prompt(), text))),
    ];
    let time = agent.now();
    let records: Vec<_> =
        (1..).zip(events).map(|(seq, event)| Record { seq, time, receipt: None, event }).collect();
    match agent.store().create(id, None, &records, &Env::new()) {
        Ok(()) | Err(Error::Exists(_)) => Ok(Ok(())),
        Err(error) => Err(error),
    }
}

struct Logs<'a>(&'a Process);

impl OtherTasks for Logs<'_> {
    fn with<T>(&mut self, id: &TaskId, look: impl FnOnce(&State) -> T) -> Option<T> {
        self.0.store().load(id).ok().map(|(state, _)| look(&state))
    }

    fn with_unread_updates(&mut self, id: &TaskId) -> Vec<TaskId> {
        let sender = |mail| {
            if let Mail::Control(Control::FromChild(update)) = mail { Some(update.child) } else { None }
        };
        self.0.store().peek(id).unwrap_or_default().into_iter().filter_map(|it| sender(it.mail)).collect()
    }
}
