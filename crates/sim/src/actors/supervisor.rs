//! The simulated shell round the real scheduler: it accepts files, starts agents and reports their exits.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::{
    Span,
    schedule::{AgentExit, Scheduler},
};
use basis_tasks_runtime::{engine::Clock, scheduling};
use basis_tasks_store::{Disk, Result, Store};

use super::{agent, keepers::Commands};
use crate::{
    machine::{Machine, Role},
    process::Process,
};

const MAX_RUNNING: u32 = 1;
const RESCAN: Span = Span::from_secs(30);
const WHILE_UNSETTLED: Span = Span::from_secs(1);
/// Timers fire late by up to this much, or the probes of one lock would use up a run's steps.
const TIMER_SLACK: Span = Span::from_millis(500);

pub fn ensure_running(machine: &mut Machine) {
    if machine.find(|role| *role == Role::Supervisor).is_empty() {
        machine.exits.clear();
        machine.start(Role::Supervisor, supervise);
    }
}

/// The supervisor and the agents leave. Commands go on.
pub fn shut_down(machine: &mut Machine) {
    machine.say(0, format_args!("SHUTDOWN"));
    for slot in
        machine.living.values_mut().filter(|slot| matches!(slot.role, Role::Agent(_) | Role::Supervisor))
    {
        slot.must_leave = true;
        slot.wakes_at = machine.steady;
    }
}

fn supervise(process: &Process) -> Result<()> {
    let (store, mut scheduler) = (process.store(), Scheduler::new(MAX_RUNNING));
    let (mut agents, mut seen) = (BTreeSet::new(), BTreeMap::new());
    let (mut commands, mut limits) = (Commands::new(process), scheduling::ChildLimits::default());
    while !process.here()?.living[&process.pid].must_leave {
        let mut wait = RESCAN;
        for task in store.ids()? {
            if store.accept(&task)?.unsettled > 0 {
                wait = WHILE_UNSETTLED;
            }
            // Stands in for the wakes that verbs and agents send. Nothing else wakes a task, so a timer
            // that the scheduler loses stays lost.
            let signs = (process.stat(&store.paths(&task).log).ok(), store.storage_block(&task)?);
            if seen.insert(task.clone(), signs.clone()) != Some(signs) || store.has_mail(&task)? {
                scheduler.wake(&task);
            }
        }
        commands.take_ended(&*process.here()?).iter().for_each(|task| scheduler.wake(task));
        let exits = std::mem::take(&mut process.here()?.exits);
        for (task, pid, has_died) in exits {
            if agents.remove(&pid) {
                scheduler.handle_exit(&task, if has_died { AgentExit::Died } else { AgentExit::Clean });
            }
        }
        while let Some(task) = scheduling::next_to_start(
            &mut scheduler,
            &store,
            &mut commands,
            &mut limits,
            process,
            "the trace",
        ) {
            // A slow start lets commands end with no agent.
            process.pause_up_to(500)?;
            agents.insert(agent::start(&mut *process.act(format_args!("start an agent"))?, &task));
        }
        let wait =
            scheduler.timeout(Clock::read(process)).map_or(wait, |timer| timer.clamp(TIMER_SLACK, wait));
        process.block_on(process.until(Some(wait), |machine| {
            (process.take_notification(machine)
                || commands.has_any_ended(machine)
                || machine.living[&process.pid].must_leave)
                .then_some(())
        }))?;
        process.pause(Span::from_millis(5))?;
    }
    Ok(())
}
