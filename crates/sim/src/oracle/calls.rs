//! Promise 2: a command runs at most once, and its result is the real one unless more than an agent died.

use basis_tasks_core::{
    CallId, Event, Exit, Purpose, Record, Seq, Stop, background::BackgroundEvent, children::SPAWN_TASK,
};

use super::{Case, Verdict};
use crate::{
    ledger::{Execution, Token, output_of},
    scenario::DEPLOY,
};

fn executions<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Execution> {
    case.ledger.executions.iter().filter(|execution| execution.task == *case.task)
}

pub fn none_runs_unrecorded(case: &Case<'_>) -> Verdict {
    for Execution { folder, command, input, .. } in executions(case) {
        let is_recorded = match case.records.get(*folder as usize - 1).map(|record| &record.event) {
            Some(Event::CommandStarted { purpose: Purpose::Call(call) | Purpose::Answer(call) }) => {
                case.calls.get(call).is_some_and(|call| Token::find(&call.arguments) == Token::find(command))
            }
            Some(Event::CommandStarted { purpose: Purpose::Check(check) }) => check == command,
            Some(Event::CommandStarted { purpose: Purpose::Notify }) => input.is_some(),
            Some(Event::CommandStarted { .. }) => true,
            _ => false,
        };
        require!(is_recorded, "command {folder} ran, and the log does not have it");
    }
    Ok(())
}

/// The shell agent's command may run again once a person, told that its outcome is unknown, resumes the task.
pub fn none_runs_twice(case: &Case<'_>) -> Verdict {
    let all: Vec<_> = executions(case).filter(|it| Token::find(&it.command).is_some()).collect();
    for (index, again) in all.iter().enumerate() {
        let Some(first) = all[..index].iter().rfind(|first| first.command == again.command) else { continue };
        let mut since = case.between(first.folder, again.folder);
        let was_asked = since.any(|event| matches!(event, Event::CallLost { .. }))
            && since.any(|event| matches!(event, Event::Resumed(resume) if resume.explicit));
        require!(was_asked, "command {} ran again as command {}", first.folder, again.folder);
    }
    for (id, call) in &case.calls {
        let times = times_begun(case, id);
        require!(call.name != DEPLOY || times <= 1, "call {id} of {DEPLOY} was made {times} times");
        let reply = &case.records[id.reply as usize - 1].event;
        let is_flawed = matches!(reply, Event::Replied(reply) if reply.stop != Stop::Finished);
        require!(!is_flawed || times == 0, "call {id} ran, though its reply was cut off");
    }
    Ok(())
}

fn times_begun(case: &Case<'_>, call: &CallId) -> u32 {
    let token = case.calls.get(call).and_then(|call| Token::find(&call.arguments));
    token.and_then(|token| case.ledger.begun.get(&token)).copied().unwrap_or(0)
}

pub fn results_are_true(case: &Case<'_>) -> Verdict {
    let mut command = None;
    // The end of each background command whose result the model has not had.
    let mut background = std::collections::BTreeMap::new();
    for Record { seq, event, .. } in case.records {
        let (call, text, is_error) = match event {
            Event::CommandStarted { purpose: Purpose::Call(call) | Purpose::Answer(call) } => {
                command = Some((call, *seq));
                continue;
            }
            Event::CommandDropped { folder, .. } if command.is_some_and(|(_, open)| open == *folder) => {
                let has_run = case.ledger.execution(case.task, *folder).is_some();
                require!(!has_run, "command {folder} ran, and record {seq} says that it never began");
                command = None;
                continue;
            }
            Event::Background(BackgroundEvent::Ended { folder, finished }) => {
                let text = finished.describe();
                let is_true = is_true_of_command(case, *folder, *seq, &text, finished.exit != Exit::Code(0));
                require!(
                    is_true,
                    "record {seq} tells {text:?} of command {folder}, and that is not what happened"
                );
                require!(
                    background.insert(*folder, Some(text)) == Some(None),
                    "command {folder} ended twice"
                );
                continue;
            }
            Event::CallEnded(result) if let Some(folder) = result.background => {
                if command.take().is_some() {
                    background.insert(folder, None);
                } else {
                    let is_its_end =
                        background.remove(&folder).flatten().is_some_and(|end| result.text.ends_with(&end));
                    require!(is_its_end, "record {seq} does not give the one result of command {folder}");
                }
                continue;
            }
            Event::CallEnded(result) => (&result.call, &result.text, result.is_error),
            Event::CallLost { call, text, .. } => (call, text, true),
            _ => continue,
        };
        let is_true = match command.take().filter(|(of, _)| *of == call) {
            Some((_, folder)) => is_true_of_command(case, folder, *seq, text, is_error),
            None => is_true_of_tool(case, call, text, is_error),
        };
        require!(is_true, "record {seq} tells {text:?} of call {call}, and that is not what happened");
    }
    require!(command.is_none(), "a command never got its result: {command:?}");
    Ok(())
}

fn is_true_of_command(case: &Case<'_>, folder: Seq, told_at: Seq, text: &str, is_error: bool) -> bool {
    let execution = case.ledger.execution(case.task, folder);
    let has_rebooted = case.boot_at(folder) != case.boot_at(told_at);
    if text.contains("outcome unknown") {
        // A keeper that was killed between its mark and the start leaves the same trace as one killed later.
        let was_abandoned = case.ledger.abandoned.contains(&(case.task.clone(), folder));
        return is_error && (has_rebooted || was_abandoned);
    }
    // Output is not synced, so a power cut or a disk error may take it. That must then be said.
    let may_be_lost =
        has_rebooted || execution.is_some_and(|it| case.ledger.met_disk_error.contains(&it.keeper));
    if text.contains("standard output is lost") {
        return is_error && may_be_lost && execution.is_some_and(|it| it.exit == Some(Exit::Code(0)));
    }
    let has_output = text.contains(&output_of(folder)) || may_be_lost && text.contains("could not be kept");
    match execution.map(|execution| &execution.exit) {
        None => is_error && text.contains("stopped on request"),
        Some(Some(Exit::Code(0))) => has_output && !is_error,
        Some(Some(Exit::Code(code))) => {
            has_output && is_error && text.contains(&format!("exit status {code}"))
        }
        Some(Some(_)) => has_output && is_error && !text.contains("exit status"),
        Some(None) => false,
    }
}

fn is_true_of_tool(case: &Case<'_>, id: &CallId, text: &str, is_error: bool) -> bool {
    let Some(call) = case.calls.get(id) else { return false };
    match Token::find(&call.arguments) {
        _ if call.name == "plan" => true,
        // It takes the child's log to judge this one.
        _ if call.name == SPAWN_TASK => true,
        _ if call.name == "wait" => !text.contains("has ended"),
        Some(token) if !is_error => case.ledger.completed.contains(&token),
        _ if text.contains("outcome unknown") => is_error && call.name == DEPLOY,
        _ => is_error && times_begun(case, id) == 0,
    }
}
