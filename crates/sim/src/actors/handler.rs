//! Effects, carried out on the simulated model, keepers and tools.

use std::sync::Arc;

use basis_tasks_core::{
    Block, BlockKind, CallId, CallResult, Digest, Effect, Event, Guard, Job, Purpose, Seq, State, TaskId,
};
use basis_tasks_runtime::engine::{Handler, Interim};

use super::{family, keepers, model};
use crate::{
    ledger::Token,
    process::{Killed, Process},
};

pub struct SimHandler<'a> {
    pub process: &'a Process,
    pub task: &'a TaskId,
}

impl Handler for SimHandler<'_> {
    async fn perform(&mut self, effect: Effect, state: Arc<State>, _: &Interim) -> Event {
        // A killed agent can record nothing, so any event will do.
        self.try_perform(effect, &state).await.unwrap_or(Event::Tick)
    }

    fn synced(&mut self, state: &State) {
        let open: Vec<_> = state.life.commands().map(|command| command.folder).collect();
        let _ = keepers::release(self.process, self.task, &open);
    }
}

impl SimHandler<'_> {
    async fn try_perform(&self, effect: Effect, state: &State) -> Result<Event, Killed> {
        let Self { process, task } = *self;
        let is_recovering = state.life.turn_is_inherited;
        process.here()?.living.entry(process.pid).and_modify(|slot| slot.is_recovering = is_recovering);
        Ok(match effect {
            Effect::Ask { question, request } => {
                let answer = model::ask(process, &question, &request).await?;
                question.answered(answer)
            }
            Effect::Run { folder, purpose, job } => self.run(folder, purpose, job).await?,
            Effect::Await { folder, purpose } => {
                purpose.ended(folder, keepers::wait(process, task, folder).await?)
            }
            Effect::Stop { folder, purpose } => {
                purpose.ended(folder, keepers::stop(process, task, folder).await?)
            }
            Effect::Inspect { folder } => {
                Event::Inspected { folder, trace: keepers::settle(process, task, folder)? }
            }
            Effect::EndProcesses => {
                keepers::end_all(process, task).await?;
                Event::ProcessesEnded
            }
            Effect::Read { call, file } => {
                self.use_tool(call, "read_file", &file.path.to_string_lossy(), 0).await?
            }
            Effect::Prepare { call, .. } => {
                Event::ChangePrepared { call, guard: Guard { before: None, after: Digest::of("") } }
            }
            Effect::Change { call, change, .. } => {
                self.use_tool(call, "write_file", &change.path().to_string_lossy(), 0).await?
            }
            Effect::CallTool { call, tool } => self.use_tool(call, &tool.name, &tool.arguments, 2000).await?,
            Effect::Family(effect) => family::perform(process, effect, state).await?,
            other => {
                process.here()?.fail(format!("the simulator has no handler for {other:?}"));
                return Err(Killed);
            }
        })
    }

    async fn run(&self, folder: Seq, purpose: Purpose, job: Job) -> Result<Event, Killed> {
        let Self { process, task } = *self;
        if process.here()?.mishap(60) {
            return Ok(Event::blocked(BlockKind::Storage, "cannot run the command: no room"));
        } else if purpose != Purpose::Notify && process.here()?.mishap(60) {
            let block = Some(Block::new(BlockKind::Error, "the working directory is missing"));
            return Ok(Event::CommandDropped { folder, block });
        }
        keepers::order(process, task, folder, job)?;
        Ok(purpose.ended(folder, keepers::wait(process, task, folder).await?))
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
