//! Those who give a task work: `spawn`, `send`, and programs that drop files.

use std::{path::Path, sync::Arc};

use basis_tasks_core::{
    Agent, Budgets, Created, Event, Level, Mail, MessageId, Record, TaskId, Timestamp, UserMessage,
    dependencies::DependencyEvent,
};
use basis_tasks_runtime::engine::Clock;
use basis_tasks_store::{Disk, DiskFile, Env, Error, Open, Result, Store};
use serde_json::json;

use crate::{
    ledger::{Message, Token},
    machine::{Machine, Role},
    process::Process,
    scenario::Plan,
};

/// A new message, not yet sent. With `key_prefix` it has an id of its own.
pub fn compose(machine: &mut Machine, task: &TaskId, key_prefix: Option<&str>) -> Token {
    let token = machine.ledger.token();
    let padding = match machine.chance.index(12) {
        0..9 if machine.scenario.has_long_messages => 140_000,
        0 => 700,
        _ => 0,
    };
    let text = format!("message {token}{} ends", "é".repeat(padding / 2));
    let key = key_prefix.map(|prefix| format!("{prefix}{}", token.0).into());
    let message = Message { task: task.clone(), text, key, not_before: None, accepted: None, unsynced: None };
    machine.ledger.messages.insert(token, message);
    token
}

/// Now and then, a time that is near enough for an agent to stay, or far enough for it to leave.
pub fn later(verb: &Process) -> Result<Option<Timestamp>> {
    let now = Clock::now(verb);
    let chance = &mut verb.here()?.chance;
    Ok(chance.one_in(5).then(|| now + chance.span(20_000)))
}

/// Decides whether a message is for later. A repeat keeps the time of the first try.
pub fn choose_time(verb: &Process, token: Token) -> Result<()> {
    let time = later(verb)?;
    verb.here()?.ledger.messages.entry(token).and_modify(|message| message.not_before = time);
    Ok(())
}

pub fn spawn(verb: &Process, task: &TaskId, prompt: Token) -> Result<()> {
    let scenario = verb.here()?.scenario.clone();
    let time = Clock::now(verb);
    let mut settings = scenario.settings.clone();
    settings.budgets.deadline.iter_mut().for_each(|deadline| deadline.at = time + deadline.after_ms);
    let text = verb.here()?.ledger.messages[&prompt].text.clone();
    let defined = scenario.plan.as_ref().map(Plan::defined).transpose().map_err(Error::Backend)?;
    if defined.is_some() {
        (settings.agent, settings.validate) = (Agent::Workflow, Level::Basic);
    }
    let mut created = Created::new(task.clone(), &text, settings, scenario.model_context());
    if scenario.is_batch && *task == scenario.task {
        created.settings.agent = Agent::Batch;
    } else if scenario.is_batch {
        let Ok(lineage) = verb.store().load(&scenario.task)?.0.lineage_of_child() else { return Ok(()) };
        (created.parent, created.lineage) = (Some(scenario.task.clone()), lineage);
        created.settings.budgets = Budgets::default();
    }
    let has_prompt = !scenario.settings.listener && created.settings.agent != Agent::Batch;
    let created = Event::Created(Box::new(created));
    let mut message = UserMessage::new(MessageId::prompt(), text);
    message.hold.until = verb.here()?.ledger.messages[&prompt].not_before;
    let message = has_prompt.then(|| Arc::new(message));
    let after = (scenario.has_dependants && *task != scenario.task).then(|| vec![scenario.task.clone()]);
    let events = [created]
        .into_iter()
        .chain(defined.map(Box::new).map(Event::Defined))
        .chain(after.map(|tasks| DependencyEvent::Declared { tasks }.into()))
        .chain(message.map(Event::Received));
    let records: Vec<_> =
        (1..).zip(events).map(|(seq, event)| Record { seq, time, receipt: None, event }).collect();
    match verb.store().create(task, None, &records, &Env::new()) {
        Ok(()) | Err(Error::Exists(_)) => {}
        Err(error) => return Err(error),
    }
    let mut machine = verb.act(format_args!("spawned"))?;
    machine.ledger.spawned.insert(task.clone(), verb.store().paths(task).outbox);
    if has_prompt {
        machine.ledger.accept(prompt);
    }
    Ok(())
}

/// The batch is not told, as if the verb died right after it made the child.
pub fn add_to_batch(verb: &Process) -> Result<()> {
    let child = TaskId::from_seed(verb.here()?.ledger.token().to_string());
    let prompt = compose(&mut *verb.here()?, &child, None);
    spawn(verb, &child, prompt)?;
    verb.here()?.notify(&Role::Supervisor);
    Ok(())
}

pub fn send(verb: &Process, task: &TaskId) -> Result<()> {
    let key_prefix = verb.here()?.chance.one_in(2).then_some("key-");
    let message = compose(&mut *verb.here()?, task, key_prefix);
    choose_time(verb, message)?;
    post(verb, task, message)
}

/// Spawns a task that comes after the first one.
pub fn spawn_after(verb: &Process, _: &TaskId) -> Result<()> {
    if !verb.here()?.scenario.has_dependants {
        return Ok(());
    }
    let task = TaskId::from_seed(format!("after {}", verb.here()?.ledger.token()));
    let prompt = compose(&mut *verb.here()?, &task, None);
    spawn(verb, &task, prompt)?;
    verb.here()?.notify(&Role::Supervisor);
    Ok(())
}

/// Repeats a keyed message, whether or not it got through.
pub fn send_again(verb: &Process, task: &TaskId) -> Result<()> {
    let mut machine = verb.here()?;
    let keyed =
        machine.ledger.messages.iter().filter(|(_, message)| message.task == *task && message.key.is_some());
    let keyed: Vec<_> = keyed.map(|(token, _)| *token).collect();
    let message = machine.chance.any(&keyed);
    drop(machine);
    message.map_or(Ok(()), |message| post(verb, task, message))
}

fn post(verb: &Process, task: &TaskId, token: Token) -> Result<()> {
    let mut machine = verb.here()?;
    let steer = machine.chance.one_in(4);
    let Message { text, key, not_before, .. } = &machine.ledger.messages[&token];
    let id = key.clone().unwrap_or_else(|| format!("m-{}", token.0).into());
    let mut message = UserMessage { steer, ..UserMessage::new(id, text.as_str()) };
    message.hold.until = *not_before;
    let mail = Mail::Message { message, keyed: key.is_some() };
    drop(machine);
    verb.store().post(task, &mail)?;
    verb.act(format_args!("sent {token}"))?.ledger.accept(token);
    Ok(())
}

/// Writes a message into the inbox: in place and in two pieces, or as a draft that is then renamed.
pub fn drop_file(writer: &Process, task: &TaskId) -> Result<()> {
    let inbox = writer.store().paths(task).inbox;
    let mut machine = writer.here()?;
    // Without leases, a jump of the clock looks like a writer that has fallen silent.
    let must_take_care = !machine.scenario.has_leases && machine.scenario.rates.clock_jump != 0;
    let (is_envelope, is_careful) = (machine.chance.one_in(4), machine.chance.one_in(2) || must_take_care);
    let token = compose(&mut machine, task, is_envelope.then_some("envelope-"));
    let steer = machine.chance.one_in(3);
    let Message { text, key, .. } = &machine.ledger.messages[&token];
    let content =
        if is_envelope { json!({"body": text, "id": key, "steer": steer}).to_string() } else { text.clone() };
    drop(machine);

    // Names come again, and so ids do. Writing in place under one could clobber another writer's file.
    let stem = if is_careful { "note".to_owned() } else { format!("file{}", token.0) };
    let path = inbox.join(stem + if is_envelope { ".msg.json" } else { ".txt" });
    if is_careful {
        let draft = inbox.join(format!(".draft{}", token.0));
        let written = write(writer, &draft, content.as_bytes()).and_then(|file| file.sync());
        if written
            .and_then(|()| writer.rename_new(&draft, &path))
            .and_then(|()| writer.sync_folder(&inbox))
            .and_then(|()| writer.sync_folder(&writer.store().tasks_folder()))
            .is_ok()
        {
            writer.here()?.ledger.accept(token);
        }
    } else if let Ok(stat) = write(writer, &path, content.as_bytes()).and_then(|file| file.stat()) {
        let unsynced = Some((path, stat.identity as usize));
        writer.here()?.ledger.messages.entry(token).and_modify(|message| message.unsynced = unsynced);
    }
    Ok(())
}

pub fn drop_junk(writer: &Process, task: &TaskId) -> Result<()> {
    let name = format!("junk{}.txt", writer.here()?.ledger.token().0);
    let _ = write(writer, &writer.store().paths(task).inbox.join(name), b"\x7fELF\0\0\0\x01\0\0\x02");
    Ok(())
}

fn write(writer: &Process, path: &Path, bytes: &[u8]) -> std::io::Result<impl DiskFile + use<>> {
    let (file, (start, rest)) = (writer.open(path, Open::Replace)?, bytes.split_at(bytes.len().min(5)));
    file.write_at(start, 0)?;
    // Without leases, a writer must not fall silent for long.
    let longest_pause = if writer.here()?.scenario.has_leases { 5000 } else { 500 };
    writer.pause_up_to(longest_pause)?;
    file.write_at(rest, start.len() as u64)?;
    Ok(file)
}
