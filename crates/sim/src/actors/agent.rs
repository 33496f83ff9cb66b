//! An agent's process: the real loop, in a simulated host.

use basis_tasks_core::{Control, Mail, Span, State, TaskId, Timestamp};
use basis_tasks_runtime::engine::{self, Clock, Ending, Host, Wake};
use basis_tasks_store::{Error, Result, Store};

use super::handler::SimHandler;
use crate::{
    machine::{Machine, Pid, Role},
    process::Process,
};

pub fn start(machine: &mut Machine, task: &TaskId) -> Pid {
    let task = task.clone();
    machine.start(Role::Agent(task.clone()), move |process| work(process, &task))
}

fn work(process: &Process, task: &TaskId) -> Result<()> {
    let store = process.store();
    let Some(mut journal) = store.lock(task)? else { return Ok(()) };
    if store.storage_block(task)?.is_some() {
        return Ok(());
    }
    let (mut handler, host) = (SimHandler::new(process, task), SimHost { process, task });
    let ending = match process.block_on(engine::run(&mut *journal, &mut handler, &host, None)) {
        Ok(finish) => {
            check_saved_state(process, &finish.state);
            finish.ending
        }
        Err(error) => Ending::StoreFailed(error),
    };
    match ending {
        Ending::StoreFailed(error) if error.is_storage() => {
            let mut machine = process.here()?;
            if !machine.ledger.met_disk_error.contains(&process.pid) {
                return Err(error);
            }
            machine.tally.add("blocked: storage");
            drop(machine);
            store.mark_storage_block(task, &error.to_string())
        }
        Ending::StoreFailed(error) => Err(error),
        Ending::HandlerFailed(cause) if cause.contains("panicked") => Err(Error::Backend(cause)),
        Ending::HandlerFailed(_) => {
            process.here()?.end(process.pid, true);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Few logs grow long enough for a snapshot, so states from the midst of work are put through one's encoding.
fn check_saved_state(process: &Process, state: &State) {
    let mut machine = crate::process::borrow(&process.machine);
    if machine.chance.one_in(16) {
        let read_back = serde_json::to_vec(state).and_then(|json| serde_json::from_slice::<State>(&json));
        if read_back.ok().as_ref() != Some(state) {
            machine
                .fail(format!("snapshots: the state after record {} does not read back the same", state.seq));
        }
    }
}

struct SimHost<'a> {
    process: &'a Process,
    task: &'a TaskId,
}

impl Clock for SimHost<'_> {
    fn now(&self) -> Timestamp {
        self.process.now()
    }

    fn steady(&self) -> Span {
        self.process.steady()
    }
}

impl Host for SimHost<'_> {
    fn process(&self) -> basis_tasks_core::Process {
        let boot = self.process.here().map(|machine| machine.boot()).unwrap_or_default();
        basis_tasks_core::Process { pid: self.process.pid, start: 0, boot }
    }

    fn may_leave(&self) -> bool {
        true
    }

    async fn sleep(&self, limit: Option<Span>) -> Wake {
        // A step, so that a loop which only sleeps for no time is found to spin.
        if limit == Some(Span::ZERO) {
            drop(self.process.look());
        }
        // As in the real host, a long wait looks at the time again.
        let limit = limit.map(|limit| limit.min(Span::from_secs(10)));
        let woken = self.process.until(limit, |machine| {
            let must_leave = machine.living[&self.process.pid].must_leave;
            must_leave
                .then_some(Wake::Shutdown)
                .or_else(|| self.process.take_notification(machine).then_some(Wake::Mail))
        });
        woken.await.map_or(Wake::Shutdown, |wake| wake.unwrap_or(Wake::Timeout))
    }

    fn post(&self, to: &TaskId, control: Control) -> Result<()> {
        let store = self.process.store();
        let prepared = basis_tasks_runtime::internal::prepare_for(&store, self.task, to, &control);
        match prepared.and_then(|()| store.post(to, &Mail::Control(control))) {
            Ok(_) => self.process.here()?.notify(&Role::Supervisor),
            Err(Error::NoSuchTask(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn gather_mail(&self) {
        let _ = self.process.store().accept(self.task);
    }
}
