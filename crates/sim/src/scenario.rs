//! What a seed fixes at the start: the task's settings, and which things go wrong how often.
//!
//! Each seed turns most kinds of trouble off, since a mild mix of all would reach few of the deep states.

use basis_tasks_core::{
    Agent, Budgets, CheckAfter, Deadline, Level, ModelContext, ModelSpec, OnCrash, Policy, Remedy, Settings,
    Span, TaskId, Timestamp, ToolSet, ToolSpec,
    workflow::{Defined, StepFlags, WorkflowFile},
};

use crate::chance::Chance;

/// An added tool that must not be called twice, and one that may.
pub const DEPLOY: &str = "deploy";
pub const LOOKUP: &str = "lookup";

#[derive(Debug)]
pub struct Scenario {
    /// The task that a person spawns.
    pub task: TaskId,
    pub settings: Settings,
    /// With one, the task is a workflow, and the settings are those of its steps.
    pub plan: Option<Plan>,
    /// Whether the task is a batch with these budgets, to which people add tasks with the other settings.
    pub is_batch: bool,
    pub rates: FaultRates,
    /// Whether people spawn more tasks, which come after the first.
    pub has_dependants: bool,
    /// Whether the model spawns children.
    pub has_children: bool,
    /// How many times people and programs do something while faults are injected.
    pub user_actions: u64,
    /// The bytes of conversation that the model takes.
    pub context: Option<usize>,
    /// Whether the kernel tells who has a file open for writing.
    pub has_leases: bool,
    /// Whether some messages are long enough to bring on a snapshot.
    pub has_long_messages: bool,
}

/// Each happens once in so many chances, or never for 0.
#[derive(Clone, Copy, Debug)]
pub struct FaultRates {
    pub switch: u64,
    pub kill: u64,
    pub power_cut: u64,
    pub disk_error: u64,
    pub clock_jump: u64,
    pub model_fault: u64,
    pub bad_reply: u64,
    pub failing_command: u64,
    /// Not a chance, but the most in one run.
    pub max_crashes: u64,
}

impl Scenario {
    pub fn draw(chance: &mut Chance) -> Self {
        let rates = FaultRates {
            switch: chance.pick(&[2, 10, 50]),
            kill: chance.pick(&[12, 20, 40, 100]),
            power_cut: chance.pick(&[0, 30, 80, 250]),
            disk_error: chance.pick(&[0, 0, 40, 200]),
            clock_jump: chance.pick(&[0, 0, 6]),
            model_fault: chance.pick(&[0, 2, 6]),
            bad_reply: chance.pick(&[0, 3, 10]),
            failing_command: chance.pick(&[2, 6]),
            max_crashes: 80,
        };
        let context = chance.one_in(4).then(|| chance.number(150..=900) as usize);
        let mut settings = settings(chance);
        settings.context_window = context.filter(|_| chance.one_in(2)).map(|bytes| bytes as u64 / 3);
        let plan = chance.one_in(8).then(|| Plan::draw(chance));
        let is_batch = plan.is_none() && chance.one_in(8);
        settings.listener &= plan.is_none() && !is_batch;
        settings.max_children = chance.pick(&[1, 2, 8]);
        let has_dependants = plan.is_none() && !is_batch && chance.one_in(6);
        let is_plain = plan.is_none() && !is_batch && !has_dependants && !settings.listener;
        Self {
            has_children: is_plain && chance.one_in(5),
            plan,
            is_batch,
            task: TaskId::from_seed("task"),
            settings,
            rates,
            has_dependants,
            user_actions: chance.number(4..=30),
            context,
            has_leases: !chance.one_in(6),
            has_long_messages: chance.one_in(100),
        }
    }

    pub fn model_context(&self) -> ModelContext {
        if self.settings.agent == Agent::Shell {
            return ModelContext::default();
        }
        let tool =
            |name: &str| ToolSpec { name: name.into(), description: String::new(), parameters: true.into() };
        ModelContext {
            system: "Work.".into(),
            tools: basis_tasks_core::with_added_tools(
                &basis_tasks_core::builtin_tools(),
                &[DEPLOY, LOOKUP].map(tool),
            )
            .into(),
            repeatable: [LOOKUP.into()].into(),
            ..ModelContext::default()
        }
    }
}

fn settings(chance: &mut Chance) -> Settings {
    let is_shell = chance.one_in(6);
    let model =
        |number| ModelSpec { provider: "sim".into(), base_url: String::new(), model: format!("m{number}") };
    let validate = chance.pick(&[Level::None, Level::Basic, Level::Basic, Level::Strict, Level::Full]);
    let remedies = [Remedy::Retry, Remedy::Retry, Remedy::Alternative, Remedy::AskUser, Remedy::Abort];
    let check_after =
        chance.one_in(6).then(|| CheckAfter { tools: tools(chance, 1), command: "lint".into() });
    Settings {
        agent: if is_shell { Agent::Shell } else { Agent::Builtin },
        workdir: "/work".into(),
        models: (0..if is_shell { 0 } else { chance.pick(&[1, 1, 2, 3]) }).map(model).collect(),
        max_turn_replies: chance.pick(&[3, 1000, 1000, 1000]),
        validate: if is_shell { validate.min(Level::Strict) } else { validate },
        checks: (0..chance.number(1..=2)).map(|number| format!("check {number}")).collect(),
        check_after: check_after.into_iter().collect(),
        on_invalid: (0..chance.number(1..=3)).map(|_| chance.pick(&remedies)).collect(),
        on_crash: chance.pick(&[
            OnCrash::Auto,
            OnCrash::Auto,
            OnCrash::Auto,
            OnCrash::AskUser,
            OnCrash::Restart,
        ]),
        max_retries: chance.one_in(4).then(|| chance.number(0..=3) as u32),
        command_timeout: chance.one_in(6).then_some(Span::from_secs(1)),
        policy: Policy {
            ask_before: tools(chance, 3),
            ask_after: tools(chance, 6),
            deny: tools(chance, 12),
            ..Policy::default()
        },
        budgets: budgets(chance),
        notify: chance.one_in(4).then(|| "notify".into()),
        listener: !is_shell && chance.one_in(6),
        ..Settings::default()
    }
}

fn tools(chance: &mut Chance, one_in: u64) -> ToolSet {
    let names = chance.pick::<&[&str]>(&[&[ToolSet::ALL], &["shell"], &["shell", DEPLOY], &["write_file"]]);
    if chance.one_in(one_in) {
        ToolSet(names.iter().map(|&name| name.into()).collect())
    } else {
        ToolSet::default()
    }
}

fn budgets(chance: &mut Chance) -> Budgets {
    let mut sometimes = |range| chance.one_in(10).then(|| chance.number(range));
    // Spawning sets the time of a deadline.
    let deadline =
        |millis| Deadline { at: Timestamp::from_unix_millis(0), after_ms: Span::from_millis(millis) };
    let mut budgets = Budgets::default();
    budgets.steps = sometimes(1..=6);
    budgets.tokens = sometimes(20..=600);
    budgets.cost = sometimes(1..=50).map(|cents| cents as f64 / 100.0);
    budgets.time_ms = sometimes(100..=8000).map(Span::from_millis);
    budgets.deadline = sometimes(500..=20_000).map(deadline);
    budgets
}

pub const GROUP: &str = "loop";

#[derive(Debug)]
pub struct Plan {
    pub steps: Vec<Planned>,
    /// How often the looping steps are repeated.
    pub rounds: u64,
}

#[derive(Debug)]
pub struct Planned {
    pub name: String,
    pub needs: Vec<String>,
    pub is_looping: bool,
    /// It runs for each line of its first need.
    pub is_for_each: bool,
    /// It runs only if its first need fails.
    pub is_rescue: bool,
    pub asks_before: bool,
    pub asks_after: bool,
}

impl Plan {
    pub fn draw(chance: &mut Chance) -> Self {
        let count = chance.number(2..=6);
        // Neighbours, so that no step lies between two of the group's.
        let first = chance.number(0..=count + 2);
        let name = |number| format!("s{number}");
        let step = |number| {
            let needs: Vec<_> = (0..number).filter(|_| chance.one_in(2)).map(name).collect();
            let kind = if needs.is_empty() { 5 } else { chance.index(6) };
            Planned {
                name: name(number),
                needs,
                is_looping: (first..first + 2).contains(&number),
                is_for_each: kind == 0,
                is_rescue: kind == 1,
                asks_before: chance.one_in(6),
                asks_after: chance.one_in(8),
            }
        };
        Self { steps: (0..count).map(step).collect(), rounds: chance.number(1..=2) }
    }

    pub fn step(&self, name: &str) -> Option<&Planned> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub fn defined(&self) -> Result<Defined, String> {
        let mut text = String::new();
        for Planned { name, needs, is_for_each, is_rescue, asks_before, asks_after, .. } in &self.steps {
            text += &format!("[steps.{name}]\nrun = 'work'\nneeds = {needs:?}\n");
            text += &format!("ask_before = {asks_before}\nask_after = {asks_after}\n");
            text.extend(is_for_each.then(|| format!("for_each = '{}'\n", needs[0])));
            text.extend(is_rescue.then(|| format!("when = 'steps.{}.failed'\n", needs[0])));
        }
        let looping: Vec<_> =
            self.steps.iter().filter(|step| step.is_looping).map(|step| &step.name).collect();
        if !looping.is_empty() {
            text += &format!("[groups.{GROUP}]\nsteps = {looping:?}\nrepeat = {}\n", self.rounds);
        }
        let flags = StepFlags { names: &[], check: &|_, _| Ok(()) };
        let file =
            WorkflowFile::parse(&text, &Default::default(), flags).map_err(|error| error.to_string())?;
        Ok(Defined { workflow: file.workflow.into(), inputs: file.inputs, defaults: Default::default() })
    }
}
