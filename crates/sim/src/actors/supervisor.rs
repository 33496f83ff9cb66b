//! The supervisor's decisions, for a handful of tasks: accept files, start agents, block a crash loop.

use std::collections::BTreeMap;

use basis_tasks_core::{Block, BlockKind, Control, Mail, Seq, Span, Step, TaskId, next};
use basis_tasks_runtime::engine::{self, Clock};
use basis_tasks_store::{Disk, Result, Stat, Store};

use super::agent;
use crate::{
    machine::{Machine, Role},
    process::Process,
};

/// Fewer than the real supervisor's, so that it is reached.
const CRASH_LOOP: u32 = 4;
const RESCAN: Span = Span::from_secs(30);
const WHILE_UNSETTLED: Span = Span::from_secs(1);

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

/// What the supervisor remembers of a task.
#[derive(Default)]
struct Memory {
    /// In a row, with no progress in the log.
    deaths: u32,
    progress: Seq,
    /// The log as it was when it last showed nothing to do.
    at_rest: Option<Stat>,
}

fn supervise(process: &Process) -> Result<()> {
    let mut memories = BTreeMap::new();
    while !process.here()?.living[&process.pid].must_leave {
        let mut wait = RESCAN;
        for task in process.store().ids()? {
            if process.store().accept(&task)?.unsettled > 0 {
                wait = WHILE_UNSETTLED;
            }
            weigh(process, &task, memories.entry(task.clone()).or_default())?;
        }
        process.block_on(process.until(Some(wait), |machine| {
            (process.take_ring(machine) || machine.living[&process.pid].must_leave).then_some(())
        }))?;
        process.pause(Span::from_millis(5))?;
    }
    Ok(())
}

fn weigh(process: &Process, task: &TaskId, memory: &mut Memory) -> Result<()> {
    let store = process.store();
    let is_starting = !process.here()?.find(|role| matches!(role, Role::Agent(of) if of == task)).is_empty();
    if is_starting || store.is_locked(task)? || store.storage_block(task)?.is_some() {
        return Ok(());
    }
    let has_died =
        process.here()?.exits.extract_if(.., |(of, _)| of == task).last().is_some_and(|exit| exit.1);
    let has_mail = store.has_mail(task)?;
    let log = process.stat(&store.paths(task).log).ok();
    if !has_mail && log.is_some() && log == memory.at_rest {
        return Ok(());
    }
    let (state, _) = store.load(task)?;
    if !has_mail && next(&state, Clock::now(process)) == Step::Rest {
        *memory = Memory { at_rest: log, ..Memory::default() };
        return Ok(());
    }
    if has_died {
        memory.deaths = if memory.progress == state.life.progress { memory.deaths + 1 } else { 1 };
        memory.progress = state.life.progress;
        if memory.deaths >= CRASH_LOOP && !state.is_halted() {
            store.post(task, &Mail::Control(Control::Block(Block::new(BlockKind::Crash, "crash loop"))))?;
            engine::take_mail(&store, task, process, || ())?;
        }
        // The real one starts the first successor at once. A wait lets commands end with no agent.
        process.linger(1000)?;
    } else if has_mail {
        // A file may have to settle first.
        process.linger(200)?;
    }
    agent::start(&mut *process.act(format_args!("start an agent"))?, task);
    Ok(())
}
