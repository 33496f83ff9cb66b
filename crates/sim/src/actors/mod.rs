//! Everyone who acts in a run. First comes work with injected faults, then a phase without faults in which all must end well.

mod agent;
mod handler;
mod keepers;
mod model;
mod people;
mod senders;
mod supervisor;

use std::{collections::BTreeMap, time::Duration};

use basis_tasks_core::{Span, State, Step, TaskId, next};
use basis_tasks_runtime::engine::Clock;
use basis_tasks_store::{Disk, Result, Stat, Store};
pub use keepers::Sockets;

use crate::{
    machine::{Machine, Role},
    process::Process,
};

type UserAction = fn(&Process, &TaskId) -> Result<()>;

/// What people and programs do to a task, with how often. Each runs as a process of its own.
const USER_ACTIONS: &[(usize, Role, UserAction)] = &[
    (10, Role::Verb, senders::send),
    (3, Role::Verb, senders::send_again),
    (6, Role::Verb, senders::spawn_after),
    (10, Role::Foreign, senders::drop_file),
    (1, Role::Foreign, senders::drop_junk),
    (4, Role::Verb, people::pause),
    (2, Role::Verb, people::stop_background_command),
    (2, Role::Verb, people::resume),
    (3, Role::Verb, people::withdraw),
    (1, Role::Verb, people::cancel),
    (30, Role::Verb, people::fix),
];

/// Rounds of fixing that a task may need once nothing goes wrong any more. They span 13 hours, to outlast a
/// clock that was set back several times.
const MAX_FIX_ROUNDS: u32 = 140;

pub fn run_with_faults(driver: &Process) -> Result<()> {
    let scenario = driver.here()?.scenario.clone();
    spawn(driver)?;
    for _ in 0..scenario.user_actions {
        driver.pause_up_to(4000)?;
        inject_fault(&mut *driver.here()?);
        // Listed only now, since a power cut can undo a child that its parent was still making.
        let tasks = driver.store().ids()?;
        let mut machine = driver.here()?;
        if scenario.is_batch && machine.chance.one_in(tasks.len() as u64) {
            machine.start(Role::Verb, senders::add_to_batch);
        }
        let weighted = || USER_ACTIONS.iter().flat_map(|action| std::iter::repeat_n(action, action.0));
        let action = weighted().nth(machine.chance.index(weighted().count()));
        if let Some(((_, role, action), task)) = action.zip(machine.chance.any(&tasks)) {
            machine.start(role.clone(), move |process| action(process, &task));
        }
        supervisor::ensure_running(&mut machine);
    }
    driver.pause_up_to(4000)?;
    driver.here()?.injects_faults = false;
    Ok(())
}

/// A person repeats a keyed spawn until it is acknowledged.
fn spawn(driver: &Process) -> Result<()> {
    let task = driver.here()?.scenario.task.clone();
    let prompt = senders::compose(&mut *driver.here()?, &task, None);
    senders::choose_time(driver, prompt)?;
    let injects_faults = driver.here()?.chance.one_in(8);
    for tries in 0.. {
        let mut machine = driver.here()?;
        machine.injects_faults = injects_faults && tries < 4;
        if machine.ledger.spawned.contains_key(&task) {
            break;
        }
        let task = task.clone();
        let verb = machine.start(Role::Verb, move |verb| senders::spawn(verb, &task, prompt));
        drop(machine);
        wait_for_exit(driver, verb)?;
    }
    let mut machine = driver.here()?;
    machine.injects_faults = true;
    supervisor::ensure_running(&mut machine);
    Ok(())
}

fn wait_for_exit(driver: &Process, other: crate::machine::Pid) -> Result<()> {
    while driver.here()?.is_alive(other) {
        driver.pause(Span::from_millis(20))?;
    }
    Ok(())
}

/// Trouble that strikes between steps, while processes wait.
fn inject_fault(machine: &mut Machine) {
    let rates = machine.scenario.rates;
    let workers = machine.find(|role| matches!(role, Role::Agent(_) | Role::Keeper(_)));
    if let Some(worker) = machine.chance.any(&workers) {
        match machine.chance.index(8) {
            0..3 => machine.kill(worker),
            3 if rates.power_cut != 0 => machine.cut_power(),
            4 => supervisor::shut_down(machine),
            _ => {}
        }
    }
    if machine.fault(rates.clock_jump) {
        let jump = Duration::from(machine.chance.span(7_200_000));
        let is_forward = machine.chance.one_in(2);
        machine.epoch = if is_forward { machine.epoch + jump } else { machine.epoch - jump };
        machine.say(0, format_args!("CLOCK JUMPS by {jump:?}, forward: {is_forward}"));
    }
    if rates.disk_error != 0 && machine.fault(20) {
        let span = machine.chance.span(5000);
        machine.files.full_until = machine.after(span);
    }
}

/// A person fixes what can be fixed, until every task is at rest. Then the supervisor is stopped.
pub fn run_to_rest(driver: &Process) -> Result<()> {
    let mut states = States::default();
    for round in 0..MAX_FIX_ROUNDS {
        supervisor::ensure_running(&mut *driver.here()?);
        let mut is_at_rest =
            driver.here()?.find(|role| !matches!(role, Role::Driver | Role::Supervisor)).is_empty();
        for task in driver.store().ids()? {
            if driver.store().is_locked(&task)? {
                is_at_rest = false;
                continue;
            }
            let state = states.load(driver, &task)?;
            let needs_room = driver.store().storage_block(&task)?.is_some();
            if !needs_room && is_finished(driver, state)? {
                continue;
            }
            is_at_rest = false;
            if needs_room || state.is_halted() {
                let verb = driver.here()?.start(Role::Verb, move |verb| people::fix(verb, &task));
                wait_for_exit(driver, verb)?;
            }
        }
        if is_at_rest {
            supervisor::shut_down(&mut *driver.here()?);
            return Ok(());
        }
        driver.pause(Span::from_millis(1000 + 50 * u64::from(round).pow(2)))?;
    }
    driver.here()?.fail("promise 4: a task never comes to rest, though all that went wrong was fixed");
    Ok(())
}

/// Reading logs is most of a run's time, and most rounds only wait for a timer.
#[derive(Default)]
struct States(BTreeMap<TaskId, (Option<Stat>, State)>);

impl States {
    fn load(&mut self, driver: &Process, task: &TaskId) -> Result<&State> {
        let stat = driver.stat(&driver.store().paths(task).log).ok();
        if self.0.get(task).is_none_or(|(known, _)| *known != stat) {
            self.0.insert(task.clone(), (stat, driver.store().load(task)?.0));
        }
        Ok(&self.0[task].1)
    }
}

fn is_finished(driver: &Process, state: &State) -> Result<bool> {
    Ok(state.task_state(false, Clock::now(driver)).is_finished()
        && next(state, Clock::now(driver)) == Step::Rest
        && !driver.store().has_mail(&state.task.id)?)
}
