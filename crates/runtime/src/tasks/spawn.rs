//! Making a task.

use std::{path::PathBuf, sync::Arc};

use basis_tasks_core::{
    Agent, Created, Event, MessageId, ModelContext, Program, Record, Resume, Settings, State, TaskId,
    Timestamp, ToolMode, UserMessage,
};

use super::{Tasks, inbox::check_text};
use crate::{
    Config, Env, Error, Options, Result, children, dependencies,
    engine::{Clock, SystemClock},
    instructions, launch,
    options::{self, Resolved},
    sandbox::sandbox_of,
};

/// A task to make.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Spawn {
    pub prompt: String,
    /// The file that the prompt came from, so that a later change can be pointed out.
    pub prompt_file: Option<PathBuf>,
    pub name: Option<String>,
    /// The same key gives the same task.
    pub key: Option<String>,
    /// By default the current directory.
    pub workdir: Option<PathBuf>,
    /// Work in a git worktree and on a branch of its own, with the files snapshotted at each checkpoint.
    pub worktree: bool,
    /// Work without a worktree although a profile asks for one.
    pub no_worktree: bool,
    /// Ignored files to copy into the worktree, as a profile names them.
    pub(crate) copy: Vec<PathBuf>,
    /// A command that prepares the worktree, before any other work.
    pub setup: Option<String>,
    /// The task whose conversation this one starts with.
    pub continues: Option<TaskId>,
    /// The [batch](Tasks::batch) to add it to. It keeps its own settings, and shares the batch's budgets and limit.
    pub batch: Option<TaskId>,
    /// It starts when these tasks are done, with their answers and, in a worktree, from their files.
    pub after: Vec<TaskId>,
    /// The branch, tag or commit that the worktree starts from. By default the checkout's commit.
    pub base: Option<String>,
    pub options: Options,
}

impl Spawn {
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }

    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }
}

/// A task that was started, or found by its key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Spawned {
    pub id: TaskId,
    /// False if the key already had a task.
    pub is_new: bool,
    pub inbox: PathBuf,
    /// The provider and model of a new task that has one.
    pub model: Option<(String, String)>,
    /// What may keep a new task from working well, such as a context that is too small.
    pub warnings: Vec<String>,
    /// What a new task may do: a line on its sandbox and a line on its rules, where it has them.
    pub policy: Vec<String>,
    /// The instant that [`Options::at`](field@Options::at) means, for a new task.
    pub starts_at: Option<Timestamp>,
}

/// A task that has passed every check, and is not yet recorded.
pub(crate) struct Draft {
    pub created: Created,
    /// What comes between the task's creation and its prompt.
    pub events: Vec<Event>,
    pub prompt: Option<UserMessage>,
    pub env: Env,
    pub warnings: Vec<String>,
}

impl Draft {
    /// A task with no prompt to hold is paused until then.
    fn start_at(&mut self, time: Timestamp) {
        match &mut self.prompt {
            Some(prompt) => prompt.hold.until = Some(time),
            None => self.events.push(Event::Resumed(Resume { at: Some(time), ..Resume::default() })),
        }
        let settings = &self.created.settings;
        if settings.budgets.deadline.is_some_and(|deadline| deadline.at <= time && !settings.listener) {
            self.warnings
                .push("--deadline counts from now, and passes before --at; the task will block".into());
        }
    }

    fn starts_at(&self) -> Option<Timestamp> {
        let paused_until = |event: &Event| if let Event::Resumed(resume) = event { resume.at } else { None };
        self.prompt
            .as_ref()
            .and_then(|prompt| prompt.hold.until)
            .or(self.events.iter().find_map(paused_until))
    }

    pub fn records(&self) -> Vec<Record> {
        let events = std::iter::once(Event::Created(Box::new(self.created.clone())))
            .chain(self.events.iter().cloned())
            .chain(self.prompt.clone().map(Arc::new).map(Event::Received));
        Record::first(events, SystemClock.now())
    }
}

impl Tasks {
    /// Records the task durably, and has it started in the background. From a task's command, it is
    /// that task's child.
    pub fn spawn(&self, spawn: Spawn) -> Result<Spawned> {
        self.spawn_with(spawn.key.as_deref(), |id, parent| self.draft(id, &spawn, parent))
    }

    pub(crate) fn spawn_with(
        &self,
        key: Option<&str>,
        draft: impl FnOnce(&TaskId, Option<&State>) -> Result<Draft>,
    ) -> Result<Spawned> {
        Config::find_max_running(&self.env)?;
        let id = self.new_id(key)?;
        let parent = self.caller.as_ref().map(|parent| self.store.load(parent)).transpose()?;
        let mut draft = draft(&id, parent.as_ref().map(|(state, _)| state))?;
        let mut warnings = options::ask_context_windows(&mut draft.created, &draft.env);
        let batch = draft.created.lineage.batch.as_ref().map(|batch| self.store.load(batch)).transpose()?;
        let shared = batch.map(|(batch, _)| batch.settings.budgets).unwrap_or_default();
        warnings.extend(options::caveats(&draft.created.settings, &shared, &draft.env));
        warnings.append(&mut draft.warnings);
        let settings = &draft.created.settings;
        // A shell child inherits models, for its own children.
        let model = settings.models.first().filter(|_| settings.agent != Agent::Shell);
        let model = model.map(|spec| (spec.provider.clone(), spec.model.clone()));
        let is_new = self.record(&draft)?;
        warnings.retain(|_| is_new);
        if draft.created.parent.is_some() {
            self.inform_parent(&self.store.load(&id)?.0);
        }
        self.wake(&id).map_err(|error| {
            error.with_hint(format!("task {id} is recorded; `basis-tasks resume {id}` starts it"))
        })?;
        Ok(Spawned {
            inbox: self.store.paths(&id).inbox,
            id,
            is_new,
            model: model.filter(|_| is_new),
            warnings,
            starts_at: draft.starts_at().filter(|_| is_new),
            policy: if is_new { draft.created.settings.policy.describe() } else { Vec::new() },
        })
    }

    /// Records a task that an agent makes, which has nobody to warn.
    pub(crate) fn create(&self, mut draft: Draft) -> Result<bool> {
        options::ask_context_windows(&mut draft.created, &draft.env);
        self.record(&draft)
    }

    /// False if the task exists, as one with a key or a child may.
    fn record(&self, draft: &Draft) -> Result<bool> {
        let Created { id, name, .. } = &draft.created;
        match self.store.create(id, name.as_deref(), &draft.records(), &draft.env) {
            Err(basis_tasks_store::Error::Exists(_)) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    fn new_id(&self, key: Option<&str>) -> Result<TaskId> {
        let scope = self.caller.as_ref().map_or("", TaskId::as_str);
        match key {
            Some(key) if key.trim().is_empty() => {
                Err(Error::refused("the key is blank; give one, or leave --key out"))
            }
            Some(key) => Ok(TaskId::from_seed(format!("key {scope} {key}"))),
            None => Ok(TaskId::from_seed(unique_seed())),
        }
    }

    pub(crate) fn draft(&self, id: &TaskId, spawn: &Spawn, parent: Option<&State>) -> Result<Draft> {
        check_text("prompt", &spawn.prompt)?;
        let spawn = &self.with_profiles(spawn.clone(), parent)?;
        spawn.name.as_deref().map(check_name).transpose()?;
        let keys = parent.map(|parent| children::keys_of(&*self.store, parent)).unwrap_or_default();
        let mut env: Env = keys.clone().into_iter().chain(self.env.clone()).collect();
        let inherited = parent.map(|parent| &parent.settings);
        let workdir = spawn.workdir.as_deref().unwrap_or(".".as_ref());
        let Resolved { settings, mut model_context, appended_prompt, mut sources, connections, mut warnings } =
            options::resolve(
                &spawn.options,
                workdir,
                &env,
                inherited,
                self.program.as_ref(),
                SystemClock.now(),
            )?;
        connections.save_in(&mut env);
        if let Some(program) = settings.program.as_ref().filter(|_| settings.agent == Agent::Builtin) {
            offer_tools(program, &mut model_context)?;
        }
        let mut instructions_span = None;
        if settings.agent == Agent::Builtin {
            let sandbox = sandbox_of(&settings, &self.data_dir, &self.store.paths(id));
            let found = instructions::gather(&settings.workdir, sandbox, &env, &mut sources)?;
            instructions_span =
                Some(model_context.system.trim().len()..found.between(&model_context.system, None).len());
            model_context.system = found.between(&model_context.system, appended_prompt.as_deref()).into();
            warnings.extend(found.warnings);
        }
        if let Some(file) = &spawn.prompt_file {
            options::note_file(&mut sources, file);
        }
        if settings.listener && matches!(settings.agent, Agent::Builtin | Agent::Outside(_)) {
            model_context.system = format!(
                "{}\n\n# Your instructions for each message\n\n{}",
                model_context.system, spawn.prompt
            )
            .into();
        }
        let prompt =
            (!settings.listener).then(|| UserMessage::new(MessageId::prompt(), spawn.prompt.as_str()));
        let created = Created::new(id.clone(), &spawn.prompt, settings, model_context);
        let mut created = Created { name: spawn.name.clone(), sources, ..created };
        if let Some(parent) = parent {
            children::adopt(parent, &keys, &mut created, &mut env)?;
        }
        let joined = spawn.batch.as_ref().map(|batch| self.join_batch(batch, &mut created)).transpose()?;
        if spawn.after.is_empty() {
            warnings.extend(options::idle_protection(&created.settings));
        }
        warnings.extend(dependencies::empty_batch(&*self.store, &spawn.after));
        let mut events = self.plan_history(spawn, instructions_span, &mut created, &mut env)?;
        events.extend(joined.into_iter().flatten());
        self.check_sandbox(id, &created.settings)?;
        warnings.extend(dependencies::unseen_files(&*self.store, &spawn.after).filter(|_| !spawn.worktree));
        let mut draft = Draft { created, events, prompt, env, warnings };
        if let Some(at) = spawn.options.at {
            // For a step, 02:00 is that of the workflow's night, even if the steps before it end at 02:30.
            let workflow = parent.filter(|parent| parent.flow().is_some());
            let (began, now) = (workflow.and_then(|it| it.conversation.attempt.began), SystemClock.now());
            draft.start_at(options::instant_of(at, began.unwrap_or(now), now, &draft.env)?);
        }
        Ok(draft)
    }

    /// Puts in the flags of the profiles that apply. A second call changes nothing.
    pub(crate) fn with_profiles(&self, mut spawn: Spawn, parent: Option<&State>) -> Result<Spawn> {
        let parent = parent.map(|parent| &parent.settings);
        // A folder that is missing is reported with the other settings.
        let Ok(workdir) = spawn.workdir.as_deref().unwrap_or(".".as_ref()).canonicalize() else {
            return Ok(spawn);
        };
        let program = self.program.clone().or(parent.and_then(|parent| parent.program.clone()));
        let base = Settings { workdir, program, ..Settings::default() };
        let profile = options::Profile::combine(&spawn.options, &base, parent, &self.env)?;
        spawn.options = profile.options;
        spawn.worktree |= profile.worktree == Some(true) && !spawn.no_worktree;
        if spawn.worktree {
            spawn.setup = spawn.setup.or(profile.setup);
            spawn.copy.extend(profile.copy);
        }
        Ok(spawn)
    }

    pub(super) fn check_sandbox(&self, id: &TaskId, settings: &Settings) -> Result<()> {
        let Some(mut sandbox) = sandbox_of(settings, &self.data_dir, &self.store.paths(id)) else {
            return Ok(());
        };
        // Even to be read, the working directory must not hold the data dir: Landlock alone could not list it.
        sandbox.writable.push(settings.workdir.clone());
        sandbox.check().and(sandbox.check_workdir(&settings.workdir)).map_err(Error::refused)
    }
}

fn offer_tools(program: &Program, model_context: &mut ModelContext) -> Result<()> {
    for tool in &program.tools {
        let name = tool.spec.name.clone();
        match tool.mode {
            ToolMode::Command => {
                let command = launch::tool_command(&program.path, &name);
                model_context
                    .commands
                    .insert(name, command.map_err(|cause| Error::system("name this program", cause))?);
            }
            ToolMode::Repeatable => drop(model_context.repeatable.insert(name)),
            ToolMode::AtMostOnce => {}
        }
    }
    let added: Vec<_> = program.tools.iter().map(|tool| tool.spec.clone()).collect();
    model_context.tools = basis_tasks_core::with_added_tools(&model_context.tools, &added).into();
    Ok(())
}

/// Differs between processes, and between calls in one.
pub(crate) fn unique_seed() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:?} {} {}", std::time::SystemTime::now(), std::process::id(), RandomState::new().hash_one(0))
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let problem = match name {
        _ if name.trim().is_empty() => "is blank",
        _ if name.len() > 128 => "is longer than 128 bytes",
        _ if name.chars().any(char::is_control) => "holds a control character",
        _ if name.starts_with('-') => "starts with a dash, like a flag",
        _ if name.parse::<TaskId>().is_ok() => "looks like a task id",
        _ => return Ok(()),
    };
    Err(Error::refused(format!("the name {name:?} {problem}; choose another")))
}
