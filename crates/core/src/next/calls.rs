//! The next step of the call under way.

use crate::{
    Agent, BlockKind, CallResult, Calls, Effect, Event, Intent, OUTCOME_UNKNOWN, Purpose, Stage, State, Step,
    Subject, ToolCall, Verdict, clip,
};

/// How often an idempotent step starts afresh before a person is asked why it keeps dying.
const MAX_RERUNS: u32 = 10;

pub(super) fn next(state: &State, calls: &Calls) -> Step {
    let call = calls.id();
    let end = |result| Step::Record(Event::CallEnded(CallResult::new(call, result)));
    let Some(tool) = calls.current() else {
        return Event::blocked(BlockKind::Error, "the log names a call that its reply does not have").into();
    };
    let policy = &state.settings.policy;
    let intent = Intent::of(tool, &state.briefing.tools);
    match (&calls.stage, intent) {
        (Stage::Checking(checking), _) => match state.call_checks(&tool.name).nth(checking.ended) {
            Some(check) => Event::CommandStarted { purpose: Purpose::Check(check.clone()) }.into(),
            None => {
                let verdict = Verdict::from_issues(checking.issues.clone());
                Event::Validated { subject: Subject::Call, verdict, usage: None }.into()
            }
        },
        (Stage::Held, _) => ask_approval(tool, "has run, and its result waits for approval"),
        (Stage::Lost(_), _)
            if state.briefing.repeatable.contains(&tool.name) && state.life.lost_commands <= MAX_RERUNS =>
        {
            Event::CommandStarted { purpose: Purpose::Answer(call) }.into()
        }
        (Stage::Lost(text), _) => {
            let reason = format!(
                "the command's outcome is unknown, and it is not run again unasked:\n{}",
                clip(text, 2000)
            );
            Event::blocked(BlockKind::Crash, reason).into()
        }
        (Stage::Started, _) => Effect::CallTool { call, tool: tool.clone() }.into(),
        (Stage::Orphaned, _) if state.briefing.repeatable.contains(&tool.name) => {
            Event::CallStarted { call }.into()
        }
        (Stage::Orphaned, _) => end(Err(format!("[{OUTCOME_UNKNOWN}]"))),
        (Stage::Prepared(guard), Ok(Intent::Change(change))) => {
            Effect::Change { call, change, guard: guard.clone() }.into()
        }

        _ if policy.deny.has(&tool.name) => {
            end(Err(format!("The tool {} is denied by this task's policy.", tool.name)))
        }
        (_, Err(cause)) => end(Err(cause)),
        (_, Ok(Intent::Question(question))) => Event::blocked(BlockKind::Question, question).into(),
        (Stage::Fresh, _) if policy.ask_before.has(&tool.name) => ask_approval(tool, "waits for approval"),

        (_, Ok(Intent::Shell { .. })) => {
            let purpose = if state.settings.agent == Agent::Shell {
                Purpose::Answer(call)
            } else {
                Purpose::Call(call)
            };
            Event::CommandStarted { purpose }.into()
        }
        (_, Ok(Intent::Read(file))) => Effect::Read { call, file }.into(),
        (_, Ok(Intent::Change(change))) => Effect::Prepare { call, change }.into(),
        (_, Ok(Intent::Plan(_))) => end(Ok("The plan is recorded.".to_owned())),
        (_, Ok(Intent::Child(request))) => request.next(state, call),
        (_, Ok(Intent::Added)) if state.briefing.commands.contains_key(&tool.name) => {
            Event::CommandStarted { purpose: Purpose::Call(call) }.into()
        }
        (_, Ok(Intent::Added)) => Event::CallStarted { call }.into(),
    }
}

fn ask_approval(tool: &ToolCall, what: &str) -> Step {
    Event::blocked(BlockKind::Approval, format!("a call of {} {what}", tool.name)).into()
}
