//! Workflows: reading a file, recording it as a task, and making its steps' tasks.

mod after;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use basis_tasks_core::{
    Agent, Event, Replayer, SHELL, SandboxMode, State, TaskId,
    dependencies::ANSWERS_VARIABLE,
    workflow::{Assignment, Defined, StepFlags, StepName, Unit, Work, WorkflowError, WorkflowFile},
};
use basis_tasks_store::Paths;
use serde_json::Value;

use crate::{
    Error, Options, Result, Spawn, Spawned, Tasks,
    options::Connections,
    tasks::{Draft, check_text},
    variables::OUTPUTS_VARIABLE,
};

/// A workflow file that has been read and checked, with its inputs.
#[derive(Clone, Debug)]
pub struct Workflow {
    /// What errors call the file.
    origin: String,
    file: WorkflowFile,
}

impl Workflow {
    /// The file behind `basis-tasks develop`.
    pub const DEVELOP: &str = include_str!("develop.toml");

    /// Reads `text`, which errors call `origin`. Text in `inputs` takes the type of that input's default.
    pub fn parse(origin: &str, text: &str, inputs: &BTreeMap<String, Value>) -> Result<Self> {
        let names = keys();
        let check = |key: &str, value: &Value| set(&mut Spawn::default(), key, value);
        let file = WorkflowFile::parse(text, inputs, StepFlags { names: &names, check: &check });
        let refused = |WorkflowError { line, message }| match line {
            Some(line) => Error::refused(format!("{origin}, line {line}: {message}")),
            None => Error::refused(format!("{origin}: {message}")),
        };
        Ok(Self { origin: origin.to_owned(), file: file.map_err(refused)? })
    }

    /// The graph, a line for each step.
    pub fn to_text(&self) -> String {
        self.file.workflow.to_text(&self.file.inputs)
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        self.file.workflow.to_mermaid(&self.file.inputs)
    }

    /// The inputs that have neither a value nor a default.
    pub fn missing_inputs(&self) -> &[String] {
        &self.file.missing
    }

    /// What is allowed, but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        after::lost_files(&self.file).map(|warning| format!("{}, {warning}", self.origin)).collect()
    }

    fn require_inputs(&self) -> Result<()> {
        match self.missing_inputs() {
            [] => Ok(()),
            missing => {
                let flags: Vec<_> = missing.iter().map(|name| format!("--set {name}=VALUE")).collect();
                Err(Error::refused(format!("{} lacks an input; add {}", self.origin, flags.join(" "))))
            }
        }
    }

    fn title(&self) -> &str {
        self.file.description.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or(&self.origin)
    }
}

/// The steps, as the log records them.
impl serde::Serialize for Workflow {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.file.workflow.serialize(serializer)
    }
}

impl Tasks {
    /// [`spawn`](Self::spawn) for a workflow. The options are those of its steps too, and the prompt,
    /// if there is one, is only its title.
    pub fn run(&self, workflow: &Workflow, spawn: Spawn) -> Result<Spawned> {
        workflow.require_inputs()?;
        self.spawn_with(spawn.key.clone().as_deref(), |id, parent| {
            self.draft_workflow(id, workflow, spawn, parent)
        })
    }

    /// Refuses what [`run`](Self::run) would, and records nothing. Inputs may be missing, and so may
    /// a model: the file may be meant for another machine.
    pub fn check(&self, workflow: &Workflow, mut spawn: Spawn) -> Result<()> {
        let id = TaskId::from_seed("check");
        let options = &mut spawn.options;
        if options.agent.is_none()
            && self.draft(&id, &Spawn { options: options.clone(), ..Spawn::new("check") }, None).is_err()
        {
            options.provider.get_or_insert_with(|| "ollama".to_owned());
            options.model.get_or_insert_with(|| "any".to_owned());
        }
        self.draft_workflow(&id, workflow, spawn, None).map(drop)
    }

    fn draft_workflow(
        &self,
        id: &TaskId,
        workflow: &Workflow,
        mut spawn: Spawn,
        parent: Option<&State>,
    ) -> Result<Draft> {
        spawn = self.with_profiles(spawn, parent)?;
        if spawn.options.listener == Some(true) {
            return Err(Error::refused("--listener: a workflow takes no messages; leave it out"));
        }
        if spawn.prompt.trim().is_empty() {
            spawn.prompt = workflow.title().to_owned();
        }
        let asks = workflow.file.workflow.steps().iter().any(|step| matches!(step.work, Work::Prompt(_)));
        let probe = asks.then(|| self.draft(id, &spawn, parent).ok()).flatten();
        let defaults =
            take_step_defaults(&mut spawn.options, probe.as_ref().map(|it| &it.created.settings.agent));
        // With no model to be had here, each prompt must name its own, or be refused below.
        let has_model = probe.is_some_and(|draft| draft.created.settings.agent == Agent::Builtin);
        spawn.options.agent = Some(if has_model { "builtin" } else { "shell" }.to_owned());

        let mut draft = self.draft(id, &spawn, parent)?;
        let created = &mut draft.created;
        (created.settings.agent, created.model_context) = (Agent::Workflow, Default::default());
        created.settings.mcp_servers.clear();
        let mut steps = workflow.file.workflow.clone();
        let step_headers = steps.take_flag("header");
        Connections { step_headers, ..Connections::of(&draft.env) }.save_in(&mut draft.env);
        let defined = Defined { workflow: Arc::new(steps), inputs: workflow.file.inputs.clone(), defaults };
        draft.warnings.extend(workflow.warnings());
        let has_check = !draft.created.settings.checks.is_empty();
        draft.warnings.extend(after::unchecked_files(&workflow.file).filter(|_| has_check));
        draft.events.push(Event::Defined(Box::new(defined)));
        let origin = std::path::absolute(spawn.workdir.unwrap_or(".".into()))
            .map_err(|cause| Error::system("find the working directory", cause))?;
        self.rehearse(&draft, &origin).map_err(|(step, error)| {
            error.about(format!("{}, line {}: step `{step}`", workflow.origin, workflow.file.lines[&step]))
        })?;
        Ok(draft)
    }
}

/// Moves out the options that only a prompt's task can hold.
fn take_step_defaults(options: &mut Options, agent: Option<&Agent>) -> BTreeMap<String, Value> {
    let mut defaults = Options {
        agent: options.agent.take(),
        fallback_agent: options.fallback_agent.take(),
        system_prompt: options.system_prompt.take(),
        append_system_prompt: options.append_system_prompt.take(),
        mcp_config: options
            .mcp_config
            .take()
            .map(|paths| paths.into_iter().map(|path| path.canonicalize().unwrap_or(path)).collect()),
        ..Options::default()
    };
    if let Some(Agent::Outside(agents)) = agent {
        defaults.agent = agents.first().map(|agent| agent.name.clone());
        (defaults.model, defaults.fallback_model) = (options.model.take(), options.fallback_model.take());
    }
    defaults.entries().into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// The flags of `spawn` that are no [`Options`].
const OWN_KEYS: [&str; 5] = ["name", "workdir", "worktree", "setup", "base"];

/// The keys with which a step sets `spawn`'s flags. A listener never answers, so no step is one.
fn keys() -> Vec<&'static str> {
    Options::KEYS.iter().copied().filter(|key| *key != "listener").chain(OWN_KEYS).collect()
}

fn set(spawn: &mut Spawn, key: &str, value: &Value) -> Result<(), String> {
    let text = || value.as_str().map(str::to_owned).ok_or("this takes text in quotes");
    match key {
        "name" => spawn.name = Some(text()?),
        "workdir" => spawn.workdir = Some(text()?.into()),
        "worktree" => {
            spawn.worktree = value.as_bool().ok_or("this takes true or false")?;
            spawn.no_worktree = !spawn.worktree;
        }
        "setup" => spawn.setup = Some(text()?),
        "base" => spawn.base = Some(text()?),
        _ => spawn.options.set(key, value)?,
    }
    Ok(())
}

/// What the unit's child is to do, or why it can never be asked.
pub(crate) fn assignment(parent: &State, unit: &Unit) -> Result<Assignment, String> {
    let assignment = with_defaults(parent, unit)?;
    check_text("prompt", &assignment.text).map_err(|error| error.to_string())?;
    Ok(assignment)
}

fn with_defaults(parent: &State, unit: &Unit) -> Result<Assignment, String> {
    let workflow_state = parent.conversation.kind.workflow().ok_or("the task is no workflow")?;
    let mut assignment = workflow_state.flow.assignment(unit, &parent.conversation.values)?;
    if assignment.is_command {
        assignment.flags.insert("agent".to_owned(), "shell".into());
    } else if assignment
        .flags
        .get("agent")
        .is_none_or(|agent| Some(agent) == workflow_state.defaults.get("agent"))
    {
        for (key, value) in &workflow_state.defaults {
            assignment.flags.entry(key).or_insert_with(|| value.clone());
        }
    }
    Ok(assignment)
}

/// An earlier step may have made a link, to give a sandboxed step a folder that it was not meant to have.
fn refuse_link_out(workflow_dir: &Path, named: &Path, found: &Path) -> Result<()> {
    let is_named_inside = named.starts_with(workflow_dir) && !named.iter().any(|name| name == "..");
    if is_named_inside && workflow_dir.canonicalize().is_ok_and(|top| !found.starts_with(top)) {
        let (named, found) = (named.display(), found.display());
        return Err(Error::refused(format!(
            "its workdir {named} is a link to {found}, which the sandbox does not follow; name the folder itself"
        )));
    }
    Ok(())
}

impl Tasks {
    pub(crate) fn draft_step(
        &self,
        id: &TaskId,
        parent: &State,
        unit: &Unit,
        assignment: Assignment,
    ) -> Result<Draft> {
        let Assignment { text, title, is_command, has_pasted_text, is_idempotent, flags, mut env } =
            assignment;
        let mut spawn = Spawn::new(text);
        let header = Connections::of(&self.env).step_headers.remove(unit.step.as_str());
        for (key, value) in
            flags.iter().map(|(key, value)| (key.as_str(), value)).chain(Some("header").zip(header.as_ref()))
        {
            set(&mut spawn, key, value).map_err(|problem| Error::refused(format!("{key}: {problem}")))?;
        }
        spawn.after = after::tasks_before(&*self.store, parent, unit);
        let workdir = parent.settings.workdir.join(spawn.workdir.unwrap_or_default());
        let real_workdir = workdir.canonicalize().unwrap_or_else(|_| workdir.clone());
        spawn.workdir = Some(real_workdir.clone());
        // Items, rounds and attempts are many tasks, and a name is one task's.
        spawn.name.take_if(|name| self.store.find(name).is_ok());

        let mut draft = self.draft(id, &spawn, Some(parent))?;
        let created = &mut draft.created;
        if created.settings.policy.sandbox != SandboxMode::Off {
            let found = if spawn.worktree { &real_workdir } else { &created.settings.workdir };
            refuse_link_out(&parent.settings.workdir, &workdir, found)?;
        }
        if created.settings.agent == Agent::Shell && !is_command && has_pasted_text {
            return Err(Error::refused(
                "its prompt would reach a shell with text pasted into it; write it as `run`",
            ));
        }
        let outputs = Outputs::folder(&self.store.paths(&parent.task.id));
        env.insert(OUTPUTS_VARIABLE.to_owned(), outputs.to_string_lossy().into_owned());
        (created.title, created.settings.variables, created.lineage.step) = (title, env, Some(unit.clone()));
        created.lineage.step_name = Some(parent.name_for_step(unit));
        if let Some(undone) = parent.conversation.worktree.undone.as_ref().filter(|_| !is_command) {
            created.model_context.system = format!("{}\n\n{undone}", created.model_context.system).into();
        }
        // A workflow's system prompt has only what `--after` tells of earlier tasks.
        if let Some(answers) = parent.settings.variables.get(ANSWERS_VARIABLE) {
            created.settings.variables.insert(ANSWERS_VARIABLE.to_owned(), answers.clone());
            let (own, earlier) = (&created.model_context.system, &parent.model_context.system);
            created.model_context.system = format!("{own}\n\n{earlier}").into();
        }
        if is_idempotent && is_command {
            created.model_context.repeatable.insert(SHELL.to_owned());
        }
        Ok(draft)
    }

    /// Drafts each kind of step, so that a setting which could never work is refused before any has run.
    fn rehearse(&self, workflow: &Draft, origin: &Path) -> Result<(), (StepName, Error)> {
        let mut replayer = Replayer::new();
        let is_whole = workflow.records().iter().all(|record| replayer.feed(record).is_ok());
        let Some(mut parent) = replayer.into_state().filter(|_| is_whole) else { return Ok(()) };
        // A worktree is made only when the task starts.
        parent.settings.workdir = origin.to_owned();
        let parent = &parent;
        let tasks = Self { env: workflow.env.clone(), ..self.clone() };
        let headers = Connections::of(&tasks.env).step_headers;
        let mut seen = BTreeSet::new();
        for step in parent.flow().iter().flat_map(|flow| flow.workflow().steps()) {
            let unit = Unit { step: step.name.clone(), item: None };
            let Ok(mut assignment) = with_defaults(parent, &unit) else { continue };
            // An earlier step may make the folder, or the repository.
            assignment.flags.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
            assignment.text = unit.to_string();
            if seen.insert((Value::Object(assignment.flags.clone()).to_string(), assignment.has_pasted_text))
                || headers.contains_key(step.name.as_str())
            {
                let id = parent.task.id.child(&unit);
                tasks.draft_step(&id, parent, &unit, assignment).map_err(|error| (unit.step, error))?;
            }
        }
        Ok(())
    }
}

pub(crate) struct Outputs {
    folder: PathBuf,
    /// By the step's place in the file: what this agent has made sure of.
    published: Vec<Option<Arc<str>>>,
}

impl Outputs {
    pub fn folder(workflow: &Paths) -> PathBuf {
        workflow.folder.join("outputs")
    }

    pub fn new(workflow: &Paths) -> Self {
        Self { folder: Self::folder(workflow), published: Vec::new() }
    }

    /// Makes the folder match the state, durably: a step may start after a power cut before this agent does.
    pub fn publish(&mut self, state: &State) -> Result<()> {
        self.try_publish(state)
            .map_err(|cause| Error::system(format!("write to {}", self.folder.display()), cause))
    }

    fn try_publish(&mut self, state: &State) -> io::Result<()> {
        if self.published.is_empty() {
            fs::create_dir_all(&self.folder)?;
            self.folder.parent().map(sync).transpose()?;
            // An earlier agent may have died between a rename and its sync.
            sync(&self.folder)?;
        }
        for (at, (step, output)) in state.flow().iter().flat_map(|flow| flow.outputs()).enumerate() {
            let address = |output: Option<&Arc<str>>| output.map(|text| text.as_ptr());
            if self.published.get(at).is_none_or(|known| address(known.as_ref()) != address(output)) {
                self.put(&self.folder.join(step.as_str()), output)?;
                match self.published.get_mut(at) {
                    Some(known) => *known = output.cloned(),
                    None => self.published.push(output.cloned()),
                }
            }
        }
        Ok(())
    }

    /// An output that a rewind undid is removed.
    fn put(&self, path: &Path, output: Option<&Arc<str>>) -> io::Result<()> {
        match output.map(|text| text.as_bytes()) {
            bytes if fs::read(path).ok().as_deref() == bytes => Ok(()),
            Some(bytes) => basis_tasks_store::write_atomically(path, bytes),
            None => fs::remove_file(path).and_then(|()| sync(&self.folder)),
        }
    }
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
