//! What people tell a task to do. Each is durable mail, granted or refused by the holder of the lock.

use std::{
    fs::File,
    path::PathBuf,
    time::{Duration, Instant},
};

use basis_tasks_core::{
    BlockKind, CallId, Control, MessageId, Refusal, Resume, SettingsChange, State, Step, TaskId, TaskState,
    decide, next, recovery::Recovery, waiting_call,
};

use super::{Status, Tasks, inbox::check_text};
use crate::{
    Error, ErrorKind, Options, Result,
    engine::{Clock, SystemClock},
    follow::Follower,
    options, scheduling,
    submit::{Granted, Submitter},
    supervisor::{self, IfAbsent},
};

/// The death of a lock's holder notifies nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What `resume` changes. Whatever is not named stays as the task recorded it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    pub options: Options,
    pub workdir: Option<PathBuf>,
    /// Replace the task's environment and key with the caller's.
    pub refresh_env: bool,
}

/// What [`Tasks::take_up`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TakenUp {
    pub before: Status,
    /// What the next agent will do, if none was at work.
    pub recovery: Option<Recovery>,
}

impl Tasks {
    /// Stops the task at once, or when its running command ends; with `now` the command is ended too.
    /// Returns when it is paused.
    pub fn pause(&self, task: &TaskId, now: bool) -> Result<Status> {
        let follower = self.tell(task, Control::Pause { now })?;
        // The pause waits for the caller's own command to end.
        if self.is_within(task) {
            return self.wake_with(task, IfAbsent::Leave).and_then(|()| self.status(task));
        }
        self.see_through(follower, |state| {
            !state.is_paused_indefinitely() || state.task_state(true, state.time) == TaskState::Paused
        })
    }

    /// As [`pause`](Self::pause), but returns as soon as the request is recorded.
    pub fn request_pause(&self, task: &TaskId, now: bool) -> Result<()> {
        self.tell(task, Control::Pause { now })?;
        self.wake_with(task, IfAbsent::Leave)
    }

    /// Lets a paused or blocked task go on in the background. It never approves or answers.
    ///
    /// With [`Options::at`](field@Options::at) the changes hold at once, and the task goes on at that time. That
    /// is also the only way to move the start of a task that was spawned for later.
    pub fn resume(&self, task: &TaskId, changes: &Changes) -> Result<Status> {
        let (state, _) = self.store.load(task)?;
        decide(&state, Control::Resume(Resume::default()))?;
        if state.is_batch() {
            self.check_batch_changes(&state, changes)?;
        }
        let now = SystemClock.now();
        let time = changes.options.at.map(|at| options::instant_of(at, now, now, &self.env)).transpose()?;
        // The saved environment is rewritten whole, so two who change it take turns.
        let env_lock = File::open(self.store.paths(task).folder)
            .ok()
            .filter(|it| fs2::FileExt::lock_exclusive(it).is_ok());
        let mut env = self.store.env(task)?;
        if changes.refresh_env {
            let connections = options::Connections::of(&env);
            env = self.env.clone();
            connections.save_in(&mut env);
        }
        let env_refreshed = options::amend_extras(&changes.options, &mut env)? || changes.refresh_env;
        let mut settings = options::amend(
            &state.settings,
            &changes.options,
            changes.workdir.as_deref(),
            &env,
            SystemClock.now(),
        )?;
        match state.task.parent.as_ref().and_then(|parent| self.store.load(parent).ok()) {
            Some((batch, _)) if batch.is_batch() => {
                options::price_for_batch(&mut settings, &batch.settings, &env)?;
            }
            Some((parent, _)) => settings.confine(&parent.settings),
            None => {}
        }
        options::keep_secrets_on_server(&changes.options, &state.settings, &settings, &env)?;
        let settings = (settings != state.settings).then(|| Box::new(settings));
        if settings.is_some() || env_refreshed {
            self.require_person("change a task's settings or raise its budget")?;
        }
        crate::tasks::history::keep_to_worktree(&state, settings.as_deref(), &mut env)?;
        settings.as_deref().map(|settings| self.check_sandbox(task, settings)).transpose()?;
        if env_refreshed {
            self.store.set_env(task, &env)?;
        }
        drop(env_lock);
        let change = settings.map(|new| SettingsChange::between(&state.settings, &new)).transpose();
        let change =
            change.map_err(|cause| Error::refused(format!("the settings cannot be stored: {cause}")))?;
        // A lost command runs again only for a person who has been told of it.
        let loss = state.unreported_loss();
        let explicit = self.caller.is_none() && loss.is_none();
        loss.map(|block| self.tell(task, Control::Block(block))).transpose()?;
        self.lift(&state, Resume { explicit, env_refreshed, ..state.resume_for(time) }, change)?;
        self.status(task)
    }

    /// What `attach` does first: lifts a pause or a block that needs no decision, and sees that an agent works.
    pub fn take_up(&self, task: &TaskId) -> Result<TakenUp> {
        self.refuse_batch(task, "attached to")?;
        let before = self.status(task)?;
        let (state, _) = self.store.load(task)?;
        let recovery = before.places.pid.is_none().then(|| self.recovery_of(&state)).transpose()?;
        if !state.lifecycle.cancelled && state.resumes_at().is_none() {
            self.lift(&state, Resume::default(), None)?;
        }
        Ok(TakenUp { before, recovery })
    }

    fn lift(&self, state: &State, resume: Resume, change: Option<SettingsChange>) -> Result<()> {
        let task = &state.task.id;
        if let Some(granted) = self.submitter().resume(state, resume, change)? {
            self.after(granted);
        }
        if !state.lifecycle.children.unsettled.is_empty() {
            self.spread_resume(task)?;
        }
        self.wake(task)
    }

    /// Ends the task for good. Returns when every process that its commands started is gone.
    pub fn cancel(&self, task: &TaskId) -> Result<Status> {
        let follower = self.after(self.submitter().cancel(task)?);
        self.see_through(follower, |state| next(state, state.time) == Step::Rest)
    }

    /// Withdraws a queued message, or ends its turn. Returns when it has its outcome.
    pub fn withdraw(&self, task: &TaskId, message: &MessageId) -> Result<Status> {
        let follower = self.after(self.submitter().withdraw(task, message)?);
        self.see_through(follower, |state| {
            let in_turn =
                state.conversation.turn.iter().flat_map(|turn| turn.messages()).map(|message| &message.id);
            !in_turn
                .chain(state.lifecycle.pending_replies.iter().map(|pending_reply| &pending_reply.id))
                .any(|id| id == message)
        })
    }

    /// Lets the call that waits go on. With `call`, it refuses if another call waits.
    pub fn approve(&self, task: &TaskId, call: Option<&str>) -> Result<Status> {
        self.require_person("approve a call")?;
        self.settle(task, &[BlockKind::Approval], call, Control::Approve)
    }

    /// As [`approve`](Self::approve), and the same command or path is not asked about again in this task.
    pub fn approve_always(&self, task: &TaskId, call: Option<&str>) -> Result<Status> {
        self.require_person("approve a call")?;
        self.settle(task, &[BlockKind::Approval], call, Control::ApproveAlways)
    }

    /// Refuses the call that waits. The model is told the reason.
    pub fn deny(&self, task: &TaskId, call: Option<&str>, reason: &str) -> Result<Status> {
        if !reason.trim().is_empty() {
            check_text("reason", reason)?;
        }
        let kinds = [BlockKind::Question, BlockKind::Approval];
        self.settle(task, &kinds, call, |call| Control::Deny { call, reason: reason.to_owned() })
    }

    /// Answers the question that waits.
    pub fn answer(&self, task: &TaskId, call: Option<&str>, text: &str) -> Result<Status> {
        check_text("answer", text)?;
        if self.is_within(task) {
            self.require_person("answer its own question")?;
        }
        self.settle(task, &[BlockKind::Question], call, |call| Control::Answer {
            call,
            text: text.to_owned(),
        })
    }

    /// The control names the call that waits now, so it can never settle a later one.
    fn settle(
        &self,
        task: &TaskId,
        kinds: &[BlockKind],
        named: Option<&str>,
        control: impl FnOnce(CallId) -> Control,
    ) -> Result<Status> {
        let state = self.source_of_block(task)?;
        let waiting = kinds
            .iter()
            .map(|kind| waiting_call(&state, *kind))
            .reduce(Result::or)
            .unwrap_or(Err(Refusal::NoApproval))?;
        let models_id =
            state.conversation.calls().and_then(|calls| calls.current()).map(|call| call.id.as_str());
        // The model's own id may be the same in two children.
        let models_id = models_id.filter(|id| state.task.id == *task && !id.is_empty());
        let call = match named {
            Some(named) if Some(named) != models_id => {
                let named = named.parse().map_err(|_| {
                    let shown = self
                        .status(task)
                        .ok()
                        .and_then(|it| Some(it.pending.as_ref()?.id))
                        .unwrap_or(waiting);
                    Error::refused(format!(
                        "call {shown} waits, not {named:?}; look at `status` and decide again"
                    ))
                })?;
                self.call_in(&state.task.id, task, named)?
            }
            _ => waiting,
        };
        self.tell(&state.task.id, control(call))?;
        self.wake(&state.task.id)?;
        self.wake(task)?;
        self.status(task)
    }

    /// The id that `holder` has for the call which `task`, itself or an ancestor, shows as `call`.
    fn call_in(&self, holder: &TaskId, task: &TaskId, call: CallId) -> Result<CallId> {
        if task == holder {
            return Ok(call);
        }
        let (state, _) = self.store.load(task)?;
        let child = state.blocking_child().ok_or(Refusal::NoApproval)?;
        self.call_in(holder, child, state.call_in_child(call)?)
    }

    pub(crate) fn require_person(&self, action: &str) -> Result<()> {
        match &self.caller {
            Some(_) => {
                Err(Error::refused(format!("a task's command cannot {action}; a person must do that")))
            }
            None => Ok(()),
        }
    }

    /// Returns once the log has the control's outcome. What is refused at first sight is not recorded.
    pub(crate) fn tell(&self, task: &TaskId, control: Control) -> Result<Follower> {
        Ok(self.after(self.submitter().submit(task, control)?))
    }

    fn submitter(&self) -> Submitter<'_> {
        // The supervisor then watches the lock, and goes on even if this process dies.
        let on_locked = Box::new(|task: &TaskId| _ = supervisor::notify(&self.data_dir, task));
        let prepare = Box::new(|| {
            if self.caller.is_none() {
                supervisor::replace_older(&*self.store, &self.data_dir, &self.env)?;
            }
            Ok(())
        });
        Submitter { store: &self.store, clock: &SystemClock, prepare, on_locked, sleep: None }
    }

    fn after(&self, Granted { follower, .. }: Granted) -> Follower {
        self.inform_parent(follower.state());
        follower
    }

    /// Waits until `is_through`, with an agent to get it there.
    pub(crate) fn see_through(
        &self,
        mut follower: Follower,
        is_through: impl Fn(&State) -> bool,
    ) -> Result<Status> {
        const MAX_AGENTS: u32 = 10;
        let task = follower.state().task.id.clone();
        let (mut agents, mut next_start) = (0, Instant::now());
        while !is_through(follower.state()) && self.store.storage_block(&task)?.is_none() {
            // A task that waits for its children to stop has no agent, and rightly so.
            let needs_agent = || {
                Ok::<_, Error>(
                    !self.store.is_locked(&task)?
                        && scheduling::demand(&*self.store, &task, &SystemClock)?
                            .is_none_or(|it| !it.awaits_others),
                )
            };
            if Instant::now() >= next_start && needs_agent()? {
                let is_shared = self.store.remote_scheduler().is_some();
                // Another machine takes some seconds to take over.
                if is_shared && agents == 3 * MAX_AGENTS {
                    let cause = "the request is recorded, and waits for a worker that can take the task";
                    return Err(Error::new(ErrorKind::System, cause));
                } else if !is_shared && agents == MAX_AGENTS {
                    let diagnostics = crate::layout::diagnostics(&self.data_dir);
                    let cause = format!(
                        "the request is recorded, but no agent could carry it out; see {}",
                        diagnostics.display()
                    );
                    return Err(Error::new(ErrorKind::System, cause));
                }
                self.wake_with(&task, IfAbsent::Leave)?;
                (agents, next_start) = (agents + 1, Instant::now() + Duration::from_secs(1));
            }
            follower.sleep(LOOK_AGAIN);
            follower.catch_up(|_, _| ())?;
        }
        supervisor::notify(&self.data_dir, &task);
        self.status(&task)
    }
}
