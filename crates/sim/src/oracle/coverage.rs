//! Which situations a log shows.

use basis_tasks_core::{
    BlockKind, Event, Exit, Purpose, Subject, Trace,
    background::BackgroundEvent,
    recovery::{Action, Decision, Recovery},
};

use super::Case;
use crate::{Tally, scenario::LOOKUP};

pub fn count(case: &Case<'_>, tally: &mut Tally) {
    let (mut is_running, mut has_turn, mut is_owing, mut trace) = (false, false, false, None);
    for event in case.events() {
        match event {
            Event::RunStarted(_) | Event::RunLost if is_running && !has_turn => {
                tally.add(if is_owing { "turn: none, with a reply file owed" } else { "turn: none" })
            }
            Event::Recovered(recovery) => count_recovery(recovery, trace, tally),
            event => situation(event).into_iter().for_each(|situation| tally.add(situation)),
        }
        match event {
            Event::RunStarted(_) => (is_running, trace) = (true, None),
            Event::RunEnded { .. } | Event::RunLost => is_running = false,
            Event::TurnStarted { .. } => has_turn = true,
            Event::Recovered(recovery) => has_turn = recovery.decision != Decision::RerunMessage,
            Event::TurnEnded { .. } => (has_turn, is_owing) = (false, true),
            Event::ReplyWritten { .. } => is_owing = false,
            Event::Inspected { trace: found, .. } => trace = Some(*found),
            _ => {}
        }
    }
}

fn count_recovery(recovery: &Recovery, trace: Option<Trace>, tally: &mut Tally) {
    tally.add(match recovery.decision {
        Decision::RerunPrompt => "turn: rerun_prompt",
        Decision::ContinueTurn => "turn: continue_turn",
        Decision::RerunMessage => "turn: rerun_message",
        Decision::ReclaimMessage => "turn: reclaim_message",
        _ => "turn: none",
    });
    let Some(call) = recovery.calls.first() else { return };
    tally.add(match (call.action, trace) {
        (Action::Collect, _) => "call: collect",
        (Action::Adopt, _) => "call: adopt",
        (Action::Run, _) if ["read_file", "write_file", LOOKUP].contains(&&*call.tool) => {
            "call: run, safe to repeat"
        }
        (Action::Run, Some(Trace::Unmarked)) => "call: run, never marked",
        (Action::Run, _) => "call: run, never logged",
        (_, Some(Trace::Unmarked)) => "call: unknown, unmarked after a reboot",
        _ if call.tool == "shell" => "call: unknown, its keeper died",
        _ => "call: unknown, an added tool was cut off",
    });
}

fn situation(event: &Event) -> Option<&'static str> {
    Some(match event {
        Event::Blocked(block) => match block.on {
            BlockKind::Approval => "blocked: approval",
            BlockKind::Question => "blocked: question",
            BlockKind::Budget => "blocked: budget",
            BlockKind::Check => "blocked: check",
            BlockKind::Crash => "blocked: crash",
            BlockKind::Storage => "blocked: storage",
            _ => "blocked: error",
        },
        Event::CallEnded(result) if result.text.contains("could not be kept") => {
            "call: status without output"
        }
        Event::Background(BackgroundEvent::Ended { finished, .. }) => match finished.exit {
            Exit::Unknown => "background: unknown",
            Exit::Stopped => "background: stopped",
            _ => "background: collected",
        },
        Event::RunEnded { to_wait: true } => "task: waited with no agent",
        Event::Received(message) if message.hold.until.is_some() => "mail: for later",
        Event::Resumed(resume) if resume.at.is_some() => "person: resumed for later",
        Event::Received(_) => "mail: received",
        Event::Repeated { .. } => "mail: repeated",
        Event::Rejected { .. } => "mail: rejected",
        Event::Steered { .. } => "mail: steered",
        Event::Withdrawn { .. } => "mail: withdrawn",
        Event::Compacted { .. } => "model: compacted",
        Event::ModelSwitched { .. } => "model: fell back",
        Event::ReasoningDropped => "model: reasoning dropped",
        Event::RetryPlanned { .. } => "model: retried",
        Event::Validated { usage: Some(_), .. } => "model: reviewed",
        Event::Approved { .. } => "person: approved",
        Event::Denied { .. } => "person: denied",
        Event::Answered { .. } => "person: answered",
        Event::Paused { .. } => "person: paused",
        Event::Cancelled => "person: cancelled",
        Event::ClockJumped { .. } => "task: clock jumped",
        Event::CommandStarted { purpose: Purpose::Notify } => "task: notified",
        Event::Remedied { .. } => "task: remedied",
        Event::Restarted { .. } => "task: restarted",
        Event::Validated { subject: Subject::StuckLoop, .. } => "task: stuck in a loop",
        _ => return None,
    })
}
