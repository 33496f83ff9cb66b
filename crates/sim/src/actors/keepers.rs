//! The keepers' protocol, as `basis-tasks-tools` follows it.
//!
//! An agent makes a spare folder and sends an order. The keeper, which may get to it after the agent's
//! death, renames the spare (the mark), starts the command, and records its end. A later agent revokes
//! the spares of others (the fence) before it believes a missing mark. None of it is synced.

use std::collections::BTreeMap;

use basis_tasks_core::{Exit, Finished, Job, Seq, Span, TaskId, Trace};
use basis_tasks_store::Result;

use crate::{
    chance::Chance,
    ledger::{Execution, Token, output_of},
    machine::{Machine, Pid, Role},
    process::{Killed, Process},
};

type Name = (TaskId, Seq);

#[derive(Default)]
pub struct Keepers {
    spares: BTreeMap<Name, Spare>,
    folders: BTreeMap<Name, Folder>,
}

struct Spare {
    agent: Pid,
    keeper: Pid,
    job: Job,
}

struct Folder {
    keeper: Pid,
    must_stop: bool,
    end: Option<Finished>,
}

impl Keepers {
    pub fn lose_power(&mut self, chance: &mut Chance) {
        self.spares.clear();
        self.folders.retain(|_, folder| {
            folder.end.take_if(|_| chance.one_in(2));
            chance.one_in(2)
        });
    }
}

pub fn order(agent: &Process, task: &TaskId, folder: Seq, job: Job) -> Result<(), Killed> {
    let mut machine = agent.act(format_args!("order command {folder}"))?;
    let name = (task.clone(), folder);
    let keeper = machine.start(Role::Keeper(task.clone()), {
        let name = name.clone();
        move |keeper| keep(keeper, &name)
    });
    machine.keepers.spares.insert(name, Spare { agent: agent.pid, keeper, job });
    Ok(())
}

fn keep(keeper: &Process, name: &Name) -> Result<()> {
    keeper.linger(100)?;
    let mut machine = keeper.act(format_args!("mark command {}", name.1))?;
    let Some(Spare { job, .. }) = machine.keepers.spares.remove(name) else { return Ok(()) };
    machine.ledger.abandoned.insert(name.clone());
    let folder = Folder { keeper: keeper.pid, must_stop: false, end: None };
    if machine.keepers.folders.insert(name.clone(), folder).is_some() {
        machine.fail(format!("promise 2: the folder of command {} is used twice", name.1));
    }
    drop(machine);

    let mut machine = keeper.act(format_args!("run {}", job.command))?;
    let execution = begin(&mut machine, name, &job);
    let (needed, failing) = (machine.chance.span(4000), machine.scenario.weather.failing_command);
    let code = machine.mishap(failing).into();
    drop(machine);

    let duration_ms = job.timeout.map_or(needed, |timeout| timeout.min(needed));
    let is_told = |machine: &mut Machine| machine.keepers.folders.get(name)?.must_stop.then_some(());
    let exit = match keeper.block_on(keeper.until(Some(duration_ms), is_told))? {
        Some(()) => Exit::Stopped,
        None if duration_ms < needed => Exit::TimedOut,
        None => Exit::Code(code),
    };

    let mut machine = keeper.act(format_args!("record the end of command {}: {exit:?}", name.1))?;
    machine.ledger.executions[execution].exit = Some(exit.clone());
    machine.ledger.abandoned.remove(name);
    let output = output_of(name.1);
    let end = Finished { exit, stdout: job.wants_stdout.then(|| output.clone()), output, duration_ms };
    machine.keepers.folders.entry(name.clone()).and_modify(|folder| folder.end = Some(end));
    Ok(())
}

/// Enters the command in the ledger, and gives its place there.
fn begin(machine: &mut Machine, (task, folder): &Name, job: &Job) -> usize {
    if let Some(call) = Token::find(&job.command) {
        let scenario = machine.scenario.clone();
        let verdict = machine.ledger.begin(call, "shell", &scenario.settings.policy);
        machine.check(verdict);
        let mut others = machine.ledger.executions.iter().filter(|it| it.task == *task && it.input.is_none());
        if let Some(other) = others.find(|it| is_running(machine, &(task.clone(), it.folder))) {
            machine.fail(format!("promise 2: command {folder} began while command {} ran", other.folder));
        }
    }
    let (command, input) = (job.command.clone(), job.input.clone());
    let executions = &mut machine.ledger.executions;
    executions.push(Execution { task: task.clone(), folder: *folder, command, input, exit: None });
    executions.len() - 1
}

fn is_running(machine: &Machine, name: &Name) -> bool {
    machine
        .keepers
        .folders
        .get(name)
        .is_some_and(|folder| folder.end.is_none() && machine.is_alive(folder.keeper))
}

/// Revokes other agents' spares, then looks at the folder.
pub fn settle(agent: &Process, task: &TaskId, folder: Seq) -> Result<Trace, Killed> {
    let mut machine = agent.act(format_args!("fence, and look at command {folder}"))?;
    machine.keepers.spares.retain(|(of, _), spare| of != task || spare.agent == agent.pid);
    let name = (task.clone(), folder);
    Ok(match machine.keepers.folders.get(&name) {
        None if machine.keepers.spares.contains_key(&name) => Trace::KeeperAlive,
        None => Trace::Unmarked,
        Some(Folder { end: Some(_), .. }) => Trace::Exited,
        Some(folder) if machine.is_alive(folder.keeper) => Trace::KeeperAlive,
        Some(_) => Trace::Abandoned,
    })
}

pub async fn wait(agent: &Process, task: &TaskId, folder: Seq) -> Result<Finished, Killed> {
    let name = (task.clone(), folder);
    loop {
        match settle(agent, task, folder)? {
            Trace::Unmarked => {
                return Ok(without_output(Exit::NotStarted("no keeper started it".to_owned())));
            }
            Trace::KeeperAlive => {}
            Trace::Exited | Trace::Abandoned => {
                let end = agent.here()?.keepers.folders[&name].end.clone();
                return Ok(end.unwrap_or(without_output(Exit::Unknown)));
            }
        }
        let has_left = |machine: &mut Machine| {
            let is_ordered =
                machine.keepers.spares.get(&name).is_some_and(|spare| machine.is_alive(spare.keeper));
            (!is_ordered && !is_running(machine, &name)).then_some(())
        };
        agent.until(None, has_left).await?;
        // A spare that is still there proves that its keeper died before the mark.
        let unclaimed = agent.here()?.keepers.spares.remove(&name);
        unclaimed.map(|spare| order(agent, task, folder, spare.job)).transpose()?;
    }
}

pub async fn stop(agent: &Process, task: &TaskId, folder: Seq) -> Result<Finished, Killed> {
    let name = (task.clone(), folder);
    agent.here()?.keepers.spares.remove(&name);
    if settle(agent, task, folder)? == Trace::Unmarked {
        return Ok(without_output(Exit::Stopped));
    }
    {
        let mut machine = agent.act(format_args!("stop command {folder}"))?;
        machine.keepers.folders.entry(name).and_modify(|folder| folder.must_stop = true);
        machine.wake(&Role::Keeper(task.clone()));
    }
    wait(agent, task, folder).await
}

pub async fn end_all(agent: &Process, task: &TaskId) -> Result<(), Killed> {
    agent.act(format_args!("end all commands"))?.keepers.spares.retain(|(of, _), _| of != task);
    let names: Vec<_> = agent.here()?.keepers.folders.keys().filter(|(of, _)| of == task).cloned().collect();
    for (_, folder) in names {
        stop(agent, task, folder).await?;
    }
    Ok(())
}

/// Removes the task's folders but those in `keep` and those with a living keeper.
pub fn release(agent: &Process, task: &TaskId, keep: &[Seq]) -> Result<(), Killed> {
    let mut machine = agent.look()?;
    let Machine { keepers, living, .. } = &mut *machine;
    keepers
        .folders
        .retain(|(of, number), it| of != task || keep.contains(number) || living.contains_key(&it.keeper));
    Ok(())
}

fn without_output(exit: Exit) -> Finished {
    Finished { exit, output: String::new(), stdout: None, duration_ms: Span::ZERO }
}
