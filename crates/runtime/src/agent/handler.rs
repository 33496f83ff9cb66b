//! Effects, carried out with real models, files and processes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use basis_tasks_core::{
    Block, BlockKind, CallId, CallResult, DEFAULT_TIMEOUT, Effect, Event, Job, OutsideEffect, Purpose,
    Question, Seq, State, TaskId, TaskReport, TaskState,
};
use basis_tasks_store::{Paths, Store};
use basis_tasks_tools::{Files, Sandbox};

use super::{
    children::Children,
    external::{Context, Link},
    files::FileCall,
    resources::Resources,
    stream::Stream,
};
use crate::{
    Error, Result, children,
    engine::{Clock, Handler, Interim, SystemClock},
    sandbox::{guard_unconfined, sandbox_of},
};

pub(super) struct RealHandler {
    store: Arc<dyn Store>,
    data_dir: PathBuf,
    paths: Paths,
    resources: Option<Resources>,
    link: Option<Link>,
    children: Children,
    /// Commands whose folders can go once the log has their end. `None` until earlier agents' are swept.
    attended: Option<Vec<Seq>>,
}

impl Handler for RealHandler {
    async fn perform(&mut self, effect: Effect, state: Arc<State>, _interim: &Interim) -> Event {
        let blocked = |error: Error| Event::blocked(BlockKind::Error, error.to_string());
        self.try_perform(effect, &state).await.unwrap_or_else(blocked)
    }

    fn synced(&mut self, state: &State) {
        let Some(Resources { keepers, .. }) = &mut self.resources else { return };
        let open = state.lifecycle.open_folders();
        match &mut self.attended {
            Some(folders) => {
                folders.extract_if(.., |it| !open.contains(it)).for_each(|it| keepers.release(it))
            }
            None if state.lifecycle.may_have_processes => keepers.sweep(&open),
            None => {}
        }
        self.attended.get_or_insert(open);
    }
}

impl RealHandler {
    pub fn new(store: Arc<dyn Store>, data_dir: &Path, id: &TaskId) -> Self {
        Self {
            paths: store.paths(id),
            children: Children::new(store.clone(), data_dir, id),
            store,
            data_dir: data_dir.to_owned(),
            resources: None,
            link: None,
            attended: None,
        }
    }

    /// Lets the MCP servers leave in good order.
    pub async fn close(&mut self) {
        if let Some(resources) = &mut self.resources {
            resources.mcp.close().await;
        }
    }

    /// The futures of the rarer effects are boxed, since every agent has room for the largest.
    async fn try_perform(&mut self, effect: Effect, state: &State) -> Result<Event> {
        let began = Instant::now();
        let ended = |call: CallId, result| {
            Event::CallEnded(CallResult {
                duration_ms: began.elapsed().into(),
                ..CallResult::new(call, result)
            })
        };
        let lost = |cause| Error::system("follow the command", cause);
        let shows_text = matches!(
            effect,
            Effect::Run { .. } | Effect::Read { .. } | Effect::Change { .. } | Effect::CallTool { .. }
        );
        if shows_text && state.settings.agent == basis_tasks_core::Agent::Builtin {
            self.resources(state)?.mask_fetched_keys().await;
        }
        Ok(match effect {
            Effect::Ask { question, request } => {
                check_workdir(state)?;
                let live = self.paths.live.clone();
                let client = &mut self.resources(state)?.client;
                let reply = if question == Question::Work {
                    Stream::new(&live, state.seq)
                        .show(async |on_text| client.ask(&request, on_text).await)
                        .await
                } else {
                    client.ask(&request, &mut |_| {}).await
                };
                question.answered(reply)
            }
            Effect::Run { folder, purpose, job } => self.run(state, folder, purpose, job).await?,
            Effect::Await { folder, purpose } => {
                let finished = self.attend(state, folder)?.keepers.wait(folder, purpose.wants_stdout()).await;
                purpose.ended(folder, finished.map_err(lost)?)
            }
            Effect::Stop { folder, purpose } => {
                let finished = self.attend(state, folder)?.keepers.stop(folder, purpose.wants_stdout()).await;
                purpose.ended(folder, finished.map_err(lost)?)
            }
            Effect::Inspect { folder } => {
                let trace = self.attend(state, folder)?.keepers.settle_trace(folder).await.map_err(lost)?;
                Event::Inspected { folder, trace }
            }
            Effect::Children(effect) => Box::pin(self.children.perform(effect, state)).await?,
            Effect::AwaitTasks(_) => Box::pin(crate::dependencies::wait(&*self.store, state)).await,
            Effect::Background(effect) => {
                Box::pin(self.resources(state)?.keepers.perform(effect, state)).await.map_err(lost)?
            }
            Effect::EndProcesses => {
                self.close().await;
                // A child that had ended was not cancelled, and may have left a server behind.
                let keepers_of = |child| Resources::keepers_to_end(&*self.store, &self.data_dir, &child);
                let others = children::descendants(&*self.store, state).into_iter().map(keepers_of);
                let others = others.collect::<Result<Vec<_>>>()?;
                let outcome = Box::pin(self.resources(state)?.keepers.end_all_with(others)).await;
                outcome.map_err(|cause| Error::system("end the task's processes", cause))?;
                Event::ProcessesEnded
            }
            Effect::Read { call, file } if file.is_of_cleared_output() => {
                ended(call, super::cleared::read(&self.store, &state.task.id, &file))
            }
            Effect::Read { call, file } => self.file_call(state, call)?.read(&file),
            Effect::Prepare { call, change } => self.file_call(state, call)?.prepare(&change),
            Effect::Change { call, change, guard } => self.file_call(state, call)?.change(&change, &guard),
            Effect::CallTool { call, tool } => self.resources(state)?.mcp.call(state, call, &tool).await,
            Effect::ResolvePaths { call, path, folders } => {
                let env = self.store.env(&state.task.id)?;
                let real = crate::options::real_paths(&state.settings.workdir, &path, &folders, &env);
                Event::PathsResolved { call, path, real }
            }
            Effect::ScanProtected => {
                Box::pin(super::protected::scan(state, self.workplace(state)?, &self.data_dir)).await
            }
            Effect::ListTools => {
                check_workdir(state)?;
                self.resources(state)?.mcp.list(state).await
            }
            Effect::Outside(effect) => Box::pin(self.external(state, effect)).await?,
            Effect::Files(effect) => {
                Box::pin(crate::tasks::history::perform(effect, state, self.store.clone())).await
            }
            other => return Err(Error::refused(format!("internal error: no handler for {other:?}"))),
        })
    }

    async fn run(&mut self, state: &State, folder: Seq, purpose: Purpose, mut job: Job) -> Result<Event> {
        let sandbox = if purpose == Purpose::Notify {
            job = self.for_notifier(state, job)?;
            None
        } else {
            match self.workplace(state) {
                // It is there to download what the task will need.
                Ok(Some(sandbox)) if matches!(purpose, Purpose::Setup(_)) => {
                    Some(Sandbox { loopback: None, ..sandbox })
                }
                Ok(sandbox) => sandbox,
                Err(error) => {
                    let block = Some(Block::new(BlockKind::Error, error.to_string()));
                    return Ok(Event::CommandDropped { folder, block });
                }
            }
        };
        match self.attend(state, folder)?.keepers.run_for(&purpose, folder, &job, sandbox.as_ref()).await {
            Ok(event) => Ok(event),
            Err(cause)
                if matches!(
                    cause.kind(),
                    std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded
                ) =>
            {
                Ok(Event::blocked(BlockKind::Storage, format!("cannot run the command: {cause}")))
            }
            Err(cause) => Err(Error::system("run the command", cause)),
        }
    }

    fn for_notifier(&self, state: &State, mut job: Job) -> Result<Job> {
        let env = self.store.env(&state.task.id)?;
        guard_unconfined(&mut job, &state.settings, &env);
        // A mistake in the config file must not cost the notice. `serve` reports it.
        let site = crate::Config::find_public_url(&env).ok().flatten();
        let url = site.map(|site| format!("{site}/tasks/{}", state.task.id));
        job.env.extend(url.clone().map(|url| (crate::variables::URL_VARIABLE.to_owned(), url)));
        // A missing working directory is one of the things to be told of.
        let workdir = if job.workdir.is_dir() { job.workdir } else { "/".into() };
        let input =
            job.input.map(|report| crate::tasks::with_places(&report, &self.paths, &self.data_dir, url));
        Ok(Job { workdir, input, ..job })
    }

    /// Runs `--notify` for a block that the log cannot record. Call it without the task's lock.
    ///
    /// It returns when the command ends or the block is lifted, so that it does not delay the next agent.
    pub async fn notify_storage_block(&mut self, id: &TaskId, cause: &str) -> Result<()> {
        let store = self.store.clone();
        let (state, _) = store.load(id)?;
        let Some(command) = state.settings.notify.clone().filter(|_| !state.lifecycle.cancelled) else {
            return Ok(());
        };
        let mut report = TaskReport::of(&state, false, SystemClock.now());
        (report.state, report.blocked_on) = (TaskState::Blocked, Some(BlockKind::Storage));
        report.reason = Some(format!("the log cannot be written: {cause}"));
        let job = self.for_notifier(
            &state,
            Job {
                command,
                shell: state.settings.shell.clone(),
                workdir: state.settings.workdir.clone(),
                timeout: Some(DEFAULT_TIMEOUT),
                input: serde_json::to_string(&report).ok(),
                wants_stdout: false,
                is_background: false,
                env: state.settings.variables.clone().into_iter().collect(),
            },
        )?;
        let lifted = async {
            while matches!(store.storage_block(id), Ok(Some(_))) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let keepers = &self.resources(&state)?.keepers;
        tokio::select! {
            biased;
            result = keepers.run_unrecorded(job) => result.map_err(|cause| Error::system("notify", cause)),
            () = lifted => Ok(()),
        }
    }

    async fn external(&mut self, state: &State, effect: OutsideEffect) -> Result<Event> {
        let (OutsideEffect::Start { folder, .. } | OutsideEffect::Follow { folder, .. }) = effect;
        let (paths, earlier) = (self.paths.clone(), self.link.take());
        let Resources { keepers, mask, .. } = self.attend(state, folder)?;
        let context =
            Context { keepers, mask, calls_dir: &paths.calls, stream: Stream::new(&paths.live, state.seq) };
        let event = match effect {
            OutsideEffect::Start { job, outside_prompt, .. } => {
                check_workdir(state)?;
                context.start(folder, job, &outside_prompt).await
            }
            OutsideEffect::Follow { reports_taken, signals, sweep, .. } => {
                let mut link = Link::at(earlier, &paths.calls, folder, reports_taken);
                let event = link.follow(context, &signals, sweep).await;
                self.link = Some(link);
                event
            }
        };
        event.map_err(|cause| Error::system("work with the outside agent", cause))
    }

    fn resources(&mut self, state: &State) -> Result<&mut Resources> {
        let resources = self.resources.take().filter(|resources| resources.fits(state));
        Ok(self
            .resources
            .insert(resources.map_or_else(|| Resources::new(&*self.store, &self.data_dir, state), Ok)?))
    }

    fn attend(&mut self, state: &State, folder: Seq) -> Result<&mut Resources> {
        if let Some(folders) = self.attended.as_mut().filter(|folders| !folders.contains(&folder)) {
            folders.push(folder);
        }
        self.resources(state)
    }

    /// The sandbox to work in, once it is sure that work can be done as the settings say.
    fn workplace(&self, state: &State) -> Result<Option<Sandbox>> {
        check_workdir(state)?;
        let sandbox = sandbox_of(&state.settings, &self.data_dir, &self.paths);
        if let Some(sandbox) = &sandbox {
            sandbox.check().and(sandbox.check_workdir(&state.settings.workdir)).map_err(Error::refused)?;
        }
        Ok(sandbox)
    }

    fn file_call<'a>(&mut self, state: &'a State, id: CallId) -> Result<FileCall<'a>> {
        let sandbox = self.workplace(state)?;
        let files = Files {
            workdir: state.settings.workdir.clone(),
            sandbox,
            mask: self.resources(state)?.mask.clone(),
            seen: state.conversation.seen_files.clone(),
            idle_periods: state.lifecycle.idle_periods.clone(),
            backups: crate::layout::backups(&self.paths),
        };
        Ok(FileCall { id, files, conversation: &state.conversation, began: Instant::now() })
    }
}

fn check_workdir(state: &State) -> Result<()> {
    let workdir = &state.settings.workdir;
    if workdir.is_dir() {
        return Ok(());
    }
    let advice = "put it back, or name its new place with `resume -C DIR`";
    Err(Error::refused(format!("the working directory {} is missing; {advice}", workdir.display())))
}
