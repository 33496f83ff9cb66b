//! The simulated computer: its clocks, its processes and all that they share.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use basis_tasks_core::{BootId, Record, Span, TaskId};
use basis_tasks_store::Result;

use crate::{
    Run, Tally, actors::Sockets, chance::Chance, disk::FileSystem, ledger::Ledger, process::Process,
    scenario::Scenario,
};

/// Far more than a sound run takes.
const MAX_STEPS: u64 = 300_000;
const STEP: Duration = Duration::from_micros(20);

pub type Pid = u32;
pub type Program = Box<dyn FnOnce(&Process) -> Result<()> + Send>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Agent(TaskId),
    Keeper(TaskId),
    Supervisor,
    Verb,
    /// Someone else's program, which only a power cut ends.
    Foreign,
    /// The simulator's own, which nothing harms.
    Driver,
}

/// A living process.
pub struct Slot {
    pub role: Role,
    /// It runs once the steady clock has come this far.
    pub wakes_at: Duration,
    /// A stalled process is not woken early.
    pub is_stalled: bool,
    /// It has been notified.
    pub has_mail: bool,
    /// It got SIGTERM.
    pub must_leave: bool,
    pub is_recovering: bool,
}

pub struct Machine {
    pub chance: Chance,
    pub scenario: Arc<Scenario>,
    pub steady: Duration,
    /// The wall clock when the steady one showed zero.
    pub epoch: Duration,
    pub boots: u32,
    /// Whether things still go wrong.
    pub injects_faults: bool,
    pub living: BTreeMap<Pid, Slot>,
    pub unstarted: Vec<(Pid, Program)>,
    /// Whether each agent that has ended died, until the supervisor has heard.
    pub exits: Vec<(TaskId, Pid, bool)>,
    pub files: FileSystem,
    /// The record of each line of a log that has been read.
    pub decoded: HashMap<Vec<u8>, Record>,
    pub sockets: Sockets,
    pub ledger: Ledger,
    pub tally: Tally,
    last_pid: Pid,
    steps: u64,
    failure: Option<String>,
    fingerprint: DefaultHasher,
    trace: Option<Vec<String>>,
}

impl Machine {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut chance = Chance::new(seed);
        let scenario = Arc::new(Scenario::draw(&mut chance));
        Self {
            trace: is_traced.then(|| vec![format!("{scenario:?}")]),
            chance,
            scenario,
            steady: Duration::ZERO,
            epoch: Duration::from_secs(1_800_000_000),
            boots: 0,
            injects_faults: true,
            living: BTreeMap::new(),
            unstarted: Vec::new(),
            exits: Vec::new(),
            files: FileSystem::new(),
            decoded: HashMap::new(),
            sockets: Sockets::new(),
            ledger: Ledger::default(),
            tally: Tally::default(),
            last_pid: 0,
            steps: 0,
            failure: None,
            fingerprint: DefaultHasher::new(),
        }
    }

    pub fn into_run(self, seed: u64) -> Run {
        let Self { failure, tally, trace, .. } = self;
        Run { seed, failure, tally, fingerprint: self.fingerprint.finish(), trace: trace.unwrap_or_default() }
    }

    pub fn wall(&self) -> Duration {
        self.epoch + self.steady
    }

    pub fn after(&self, span: Span) -> Duration {
        self.steady + Duration::from(span)
    }

    pub fn boot(&self) -> BootId {
        BootId(format!("boot-{}", self.boots))
    }

    /// Whether something goes wrong, once in so many times. Nothing does once faults have stopped.
    pub fn fault(&mut self, one_in: u64) -> bool {
        self.injects_faults && self.chance.one_in(one_in)
    }

    pub fn start(
        &mut self,
        role: Role,
        program: impl FnOnce(&Process) -> Result<()> + Send + 'static,
    ) -> Pid {
        self.last_pid += 1;
        let slot = Slot {
            is_recovering: matches!(role, Role::Agent(_)),
            role,
            wakes_at: self.steady,
            is_stalled: false,
            has_mail: false,
            must_leave: false,
        };
        self.living.insert(self.last_pid, slot);
        self.unstarted.push((self.last_pid, Box::new(program)));
        self.last_pid
    }

    pub fn is_alive(&self, pid: Pid) -> bool {
        self.living.contains_key(&pid)
    }

    pub fn find(&self, is_wanted: impl Fn(&Role) -> bool) -> Vec<Pid> {
        self.living.iter().filter(|(_, slot)| is_wanted(&slot.role)).map(|(pid, _)| *pid).collect()
    }

    /// Has each process in this role look again at what it waits for.
    pub fn wake(&mut self, role: &Role) {
        for slot in self.living.values_mut().filter(|slot| slot.role == *role && !slot.is_stalled) {
            slot.wakes_at = self.steady;
        }
    }

    pub fn notify(&mut self, role: &Role) {
        self.living.values_mut().filter(|slot| slot.role == *role).for_each(|slot| slot.has_mail = true);
        self.wake(role);
    }

    /// The process is gone, with its locks and open files.
    pub fn end(&mut self, pid: Pid, has_died: bool) {
        let Some(slot) = self.living.remove(&pid) else { return };
        self.files.close_all(pid);
        if let Role::Agent(task) = &slot.role {
            self.wake(&Role::Keeper(task.clone()));
        }
        match slot.role {
            Role::Keeper(task) => return self.wake(&Role::Agent(task)),
            Role::Agent(task) => self.exits.push((task, pid, has_died)),
            _ => {}
        }
        self.notify(&Role::Supervisor);
    }

    /// SIGKILL, if the process is one of ours.
    pub fn kill(&mut self, pid: Pid) {
        let Some(slot) = self.living.get(&pid) else { return };
        self.tally.add(match slot.role {
            Role::Agent(_) if slot.is_recovering => "crash: agent, before its recovery was logged",
            Role::Agent(_) => "crash: agent",
            Role::Keeper(_) => "crash: keeper",
            Role::Supervisor => "crash: supervisor",
            Role::Verb => "crash: verb",
            Role::Foreign | Role::Driver => return,
        });
        self.say(pid, format_args!("KILLED"));
        self.ledger.crashes += 1;
        self.end(pid, true);
    }

    pub fn cut_power(&mut self) {
        self.tally.add("crash: power cut");
        self.say(0, format_args!("POWER CUT"));
        self.find(|role| *role != Role::Driver).into_iter().for_each(|pid| self.end(pid, true));
        self.exits.clear();
        self.ledger.before_power_cut(&self.files);
        self.files.lose_power(&mut self.chance, &mut self.tally);
        self.boots += 1;
    }

    /// Counts one step of a process.
    pub fn tick(&mut self, pid: Pid) {
        self.steps += 1;
        self.steady += STEP;
        self.add_to_fingerprint(pid);
        if self.steps > MAX_STEPS {
            self.fail("it never comes to rest: a process spins");
        }
    }

    pub fn add_to_fingerprint(&mut self, fact: impl Hash) {
        fact.hash(&mut self.fingerprint);
    }

    pub fn say(&mut self, pid: Pid, words: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            let role = self.living.get(&pid).map_or(String::new(), |slot| format!("{:?}", slot.role));
            let role = role.split('(').next().unwrap_or_default();
            let words = words.to_string();
            let words = basis_tasks_core::clip(words.trim_end(), 700);
            trace.push(format!("{:>10.4} {role:>10} {pid:<4} {words}", self.steady.as_secs_f64()));
        }
    }

    /// Notes a broken promise, and ends the run.
    pub fn fail(&mut self, failure: impl Into<String>) {
        self.failure.get_or_insert_with(|| failure.into());
        self.living.clear();
    }

    pub fn check(&mut self, verdict: Result<(), String>) {
        verdict.unwrap_or_else(|failure| self.fail(failure));
    }
}
