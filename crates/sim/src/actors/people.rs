//! What people tell a task, through the real code that the verbs submit controls with.

use std::{sync::Arc, time::Duration};

use basis_tasks_core::{
    BlockKind, Budgets, Control, Pending, Resume, Settings, SettingsChange, Span, State, TaskId, TaskReport,
    Timestamp,
};
use basis_tasks_runtime::{
    ErrorKind,
    engine::Clock,
    internal::{Granted, Submitter},
};
use basis_tasks_store::{Error, Result, Store};

use crate::{ledger::Token, process::Process};

fn submit(
    verb: &Process,
    task: &TaskId,
    request: impl FnOnce(&Submitter<'_>) -> basis_tasks_runtime::Result<Option<Granted>>,
) -> Result<()> {
    let store: Arc<dyn Store> = Arc::new(verb.store());
    let sleep = |time: Duration| _ = verb.pause(time.into());
    let (prepare, on_locked) = (Box::new(|| Ok(())), Box::new(|_: &TaskId| ()));
    match request(&Submitter { store: &store, clock: verb, prepare, on_locked, sleep: Some(&sleep) }) {
        Ok(granted) => verb.here()?.ledger.controls.extend(granted.map(|it| (task.clone(), it.receipt))),
        Err(error) if error.kind() == ErrorKind::Refused => verb.here()?.tally.add("person: refused"),
        Err(error) => {
            return Err(match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref()) {
                Some(Error::Rewritten(log)) => Error::Rewritten(log.clone()),
                _ => Error::Backend(error.to_string()),
            });
        }
    }
    Ok(())
}

fn tell(verb: &Process, task: &TaskId, control: Control) -> Result<()> {
    submit(verb, task, |submitter| submitter.submit(task, control).map(Some))
}

pub fn pause(verb: &Process, task: &TaskId) -> Result<()> {
    let now = verb.here()?.chance.one_in(2);
    tell(verb, task, Control::Pause { now })?;
    verb.pause_up_to(5000)?;
    resume(verb, task)
}

/// Watches for a background command, and then pauses at once. By chance alone the two hardly ever meet.
pub fn stop_background_command(verb: &Process, task: &TaskId) -> Result<()> {
    for _ in 0..20 {
        let machine = verb.here()?;
        let mut commands = machine.ledger.executions.iter().filter(|it| it.task == *task && it.is_background);
        let is_running = commands.any(|it| it.exit.is_none() && machine.is_alive(it.keeper));
        drop(machine);
        if is_running {
            tell(verb, task, Control::Pause { now: true })?;
            verb.pause_up_to(5000)?;
            return resume(verb, task);
        }
        verb.pause_up_to(2000)?;
    }
    Ok(())
}

pub fn resume(verb: &Process, task: &TaskId) -> Result<()> {
    let explicit = !verb.here()?.fault(3);
    let at = super::senders::later(verb)?;
    let (state, _) = verb.store().load(task)?;
    let resume = Resume { explicit, at, ..Resume::default() };
    submit(verb, task, |submitter| submitter.resume(&state, resume, None))
}

pub fn cancel(verb: &Process, task: &TaskId) -> Result<()> {
    if verb.here()?.chance.one_in(2) {
        submit(verb, task, |submitter| submitter.cancel(task).map(Some))?;
    }
    Ok(())
}

pub fn withdraw(verb: &Process, task: &TaskId) -> Result<()> {
    let (state, _) = verb.store().load(task)?;
    let open =
        state.conversation.turn.iter().flat_map(|turn| turn.messages()).chain(state.lifecycle.queue.iter());
    let ids: Vec<_> = open.map(|message| message.id.clone()).collect();
    let Some(id) = verb.here()?.chance.any(&ids) else { return Ok(()) };
    verb.here()?.ledger.withdrawn.insert(id.clone());
    submit(verb, task, |submitter| submitter.withdraw(task, &id).map(Some))
}

/// Reads the status, thinks, and does what it asks for.
pub fn fix(verb: &Process, task: &TaskId) -> Result<()> {
    let store = verb.store();
    if store.storage_block(task)?.is_some() {
        // Only `cancel` lifts the block of a cancelled task.
        return if store.load(task)?.0.lifecycle.cancelled {
            submit(verb, task, |submitter| submitter.cancel(task).map(Some))
        } else {
            resume(verb, task)
        };
    }
    let (state, _) = store.load(task)?;
    let report = TaskReport::of(&state, false, verb.now());
    if verb.here()?.injects_faults {
        verb.pause_up_to(1000)?;
    }
    match (report.blocked_on, report.pending) {
        _ if state.lifecycle.cancelled || !state.is_halted() => Ok(()),
        (None, _) if state.resumes_at().is_some() => Ok(()),
        (_, Some(pending)) => settle(verb, task, &pending),
        (Some(BlockKind::Budget), _) => {
            // A child has no budgets but those of the task that a person spawned.
            let root = verb.here()?.scenario.task.clone();
            raise_budgets(verb, &store.load(if state.task.parent.is_some() { &root } else { task })?.0)?;
            resume(verb, task)
        }
        _ => resume(verb, task),
    }
}

fn settle(verb: &Process, task: &TaskId, pending: &Pending) -> Result<()> {
    let (mut machine, call) = (verb.here()?, pending.id);
    let control = if machine.fault(4) {
        Control::Deny { call, reason: "no".to_owned() }
    } else if pending.question.is_some() {
        Control::Answer { call, text: "yes".to_owned() }
    } else {
        machine.ledger.approved.extend(Token::find(&pending.args.to_string()));
        Control::Approve(call)
    };
    drop(machine);
    tell(verb, task, control)
}

fn raise_budgets(verb: &Process, state: &State) -> Result<()> {
    let factor = if verb.here()?.injects_faults { 2 } else { 100 };
    let budgets = raised(&state.settings.budgets, factor, verb.now());
    let change = SettingsChange::between(&state.settings, &Settings { budgets, ..state.settings.clone() });
    let resume = Resume { explicit: true, ..Resume::default() };
    tell(verb, &state.task.id, Control::Amend { resume, change: change.expect("settings are JSON") })
}

fn raised(budgets: &Budgets, factor: u64, now: Timestamp) -> Budgets {
    let longer = |span: Span| Span::from_millis(span.millis().saturating_mul(factor));
    let mut deadline = budgets.deadline;
    deadline.iter_mut().for_each(|deadline| deadline.at = now + longer(deadline.after_ms));
    let mut raised = Budgets::default();
    raised.steps = budgets.steps.map(|steps| steps.saturating_mul(factor));
    raised.tokens = budgets.tokens.map(|tokens| tokens.saturating_mul(factor));
    raised.cost = budgets.cost.map(|cost| cost * factor as f64);
    raised.time_ms = budgets.time_ms.map(longer);
    raised.deadline = deadline;
    raised
}
