//! The agent's process on a worker: it gets the task's files ready, then runs the ordinary agent.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
    time::Duration,
};

use basis_tasks_core::{Agent, Event, HistoryEvent, Stage, State, TaskId};
use basis_tasks_runtime::{Env, internal};
use basis_tasks_store::{self as store, Store};
use rustix::process::{Signal, getpid, kill_process};

use crate::{
    Epoch, Error, Fleet, PgStore, Result, Settings,
    clone::Mirror,
    host::{self, LocalLock},
    postgres::{Append, AppendHook, Assignment},
};

const ROLE: &str = "__fleet-agent";
/// An agent that waits for the database cannot leave in good order, and loses nothing by just ending.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Call this in `main` after [`basis_tasks_runtime::serve_roles`], and if it gives an exit code, return that.
pub fn serve_role() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|role| role == ROLE)?;
    let data_dir = PathBuf::from(args.next()?);
    let mut word = || args.next()?.into_string().ok();
    let (id, host): (TaskId, _) = (word()?.parse().ok()?, word()?);
    let epoch = Epoch { round: word()?.parse().ok()?, attempt: word()?.parse().ok()? };
    basis_tasks_sys::detach();
    internal::start_diagnostics(&data_dir);
    let outcome = main(&data_dir, &id, epoch, &host);
    Some(
        outcome
            .inspect_err(|error| tracing::error!(task = %id, %error))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}

pub(crate) fn command(data_dir: &Path, id: &TaskId, epoch: Epoch, host: &str) -> io::Result<Command> {
    let mut command = basis_tasks_sys::own_program()?;
    command.arg(ROLE).arg(data_dir).args([id.as_str(), host]);
    command.args([epoch.round, epoch.attempt].map(|number| number.to_string()));
    Ok(command)
}

fn main(data_dir: &Path, id: &TaskId, epoch: Epoch, host: &str) -> Result<()> {
    let watch = Arc::new(Watch::default());
    let listener = watch.clone();
    thread::Builder::new()
        .spawn(move || listener.listen_to_worker())
        .map_err(Error::cannot("start a thread"))?;

    let env: Env = std::env::vars_os().collect();
    let settings = Settings::find(&env)?.ok_or_else(|| Error::Refused("no fleet is named".to_owned()))?;
    let store =
        Fleet::join(settings, data_dir, &env, true)?.store.as_agent_with_hook(id, epoch, watch.clone());
    if store.assignment(id)?.epoch != epoch {
        return Ok(());
    }
    let _lock = LocalLock::seize(data_dir, id).map_err(Error::at(&store.paths(id).folder))?;
    // Again, since an earlier agent here was at work until now.
    let assignment = store.assignment(id)?;
    if assignment.epoch != epoch {
        return Ok(());
    }
    // Its children change a worktree that only this host has, so it must not wake on another.
    let may_leave = assignment.placement.repo.is_none();
    match prepare(&store, id, assignment, host) {
        Ok(Some(mirror)) => _ = watch.mirror.set(mirror),
        Ok(None) => {}
        // Such as a repository that this host cannot reach: a person can fix that.
        Err(error) => {
            let cause = format!("{host} cannot get the task's files: {error}");
            let journal = store.lock(id)?;
            return Ok(journal.map_or(Ok(()), |_held| store.mark_storage_block(id, &cause))?);
        }
    }
    Ok(internal::run_agent(Arc::new(store), data_dir, id.clone(), host, may_leave)?)
}

fn prepare(store: &PgStore, id: &TaskId, assignment: Assignment, host: &str) -> Result<Option<Mirror>> {
    let (state, _) = store.load(id)?;
    host::clear_earlier_incarnation(&store.data_dir, id, assignment.incarnation)?;
    if matches!(state.settings.agent, Agent::Outside(_)) {
        // Its bridge runs as a command, without keys in its environment, and reads them from this file.
        internal::local_files(&store.data_dir).set_env(id, &store.env(id)?)?;
    }
    if state.settings.variables.contains_key(internal::OUTPUTS_VARIABLE) {
        publish_outputs(store, &state)?;
    }
    match (&assignment.placement.repo, &state.lifecycle.history.worktree) {
        // A task that is cancelled needs no files, and must be able to end without its repository.
        (Some(url), Some(spec)) if !state.lifecycle.cancelled => {
            let mirror = Mirror::new(url, &store.data_dir, &state, spec, assignment.epoch)?;
            mirror.catch_up(assignment.files.as_ref().map(|(files, by)| (files.as_str(), by == host)))?;
            for (earlier, _) in state.awaited_predecessors().iter().filter_map(|id| store.load(id).ok()) {
                let is_here =
                    earlier.lifecycle.history.worktree.is_some_and(|it| it.repository == spec.repository);
                if let Some(files) = earlier.conversation.worktree.files.filter(|_| is_here) {
                    mirror.fetch_earlier(&files.0)?;
                }
            }
            Ok(Some(mirror))
        }
        _ => Ok(None),
    }
}

/// Those of the nearest workflow above the task.
fn publish_outputs(store: &PgStore, state: &State) -> Result<()> {
    let mut above = state.task.parent.clone();
    while let Some(ancestor) = above {
        let ancestor = match store.load(&ancestor) {
            Err(store::Error::NoSuchTask(_)) => break,
            loaded => loaded?.0,
        };
        if ancestor.flow().is_some() {
            return Ok(internal::publish_outputs(store, &ancestor, &state.task.id)?);
        }
        above = ancestor.task.parent.clone();
    }
    Ok(())
}

/// Follows the agent's records, to push its files ahead of them and to let it drain between commands.
#[derive(Default)]
struct Watch {
    mirror: OnceLock<Mirror>,
    drain: Mutex<DrainState>,
    has_changed: Condvar,
}

#[derive(Default)]
struct DrainState {
    is_draining: bool,
    /// What is under way would be of unknown outcome on another host.
    is_busy: bool,
}

impl Watch {
    /// A byte of input asks for a drain. Its end asks the agent to leave now, and comes too if the worker dies.
    fn listen_to_worker(self: Arc<Self>) {
        let leave = || _ = kill_process(getpid(), Signal::TERM);
        if io::stdin().read_exact(&mut [0]).is_ok() {
            self.drain().is_draining = true;
            thread::spawn(move || {
                drop(self.has_changed.wait_while(self.drain(), |drain| drain.is_busy));
                leave();
            });
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
        }
        leave();
        thread::sleep(EXIT_GRACE);
        std::process::exit(1);
    }

    fn drain(&self) -> MutexGuard<'_, DrainState> {
        self.drain.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AppendHook for Watch {
    fn loaded(&self, state: &State) {
        let is_calling = state.conversation.calls().is_some_and(|calls| calls.stage == Stage::Started);
        self.drain().is_busy = state.lifecycle.command.is_some() || is_calling;
    }

    fn before_append(&self, event: &Event) -> store::Result<Append> {
        let is_busy = match event {
            Event::CommandStarted { .. } | Event::CallStarted { .. } => Some(true),
            Event::CommandEnded { .. } | Event::CommandDropped { .. } | Event::CallEnded(_) => Some(false),
            Event::History(HistoryEvent::Snapshotted { .. }) => None,
            _ => return Ok(Append::Write { files: None }),
        };
        {
            let mut drain = self.drain();
            if drain.is_draining && is_busy == Some(true) {
                return Ok(Append::Leave);
            }
            drain.is_busy |= is_busy == Some(true);
        }
        // The files go first, so that no host has a call's result without what the call did.
        let pushed = self.mirror.get().map(Mirror::push).transpose();
        let files = pushed.map_err(|error| store::Error::Backend(error.to_string()))?.flatten();
        if is_busy == Some(false) {
            self.drain().is_busy = false;
            self.has_changed.notify_all();
        }
        Ok(Append::Write { files })
    }
}
