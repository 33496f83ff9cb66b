//! The next step of the call under way.

use crate::{
    BlockKind, CallResult, Calls, Effect, Event, Intent, OUTCOME_UNKNOWN, Purpose, Stage, State, Step,
    Subject, Verdict, shell_task,
};

pub(super) fn next(state: &State, calls: &Calls) -> Step {
    let call = calls.id();
    let end = |result| Step::Record(Event::CallEnded(CallResult::new(call, result)));
    let Some(tool) = calls.current() else {
        return Event::blocked(BlockKind::Error, "the log names a call that its reply does not have").into();
    };
    let policy = &state.settings.policy;
    let intent = Intent::of(tool, &state.model_context.tools);
    match (&calls.stage, intent) {
        (Stage::Checking(checking), _) => match state.call_checks(&tool.name).nth(checking.ended) {
            Some(check) => Event::CommandStarted { purpose: Purpose::Check(check.clone()) }.into(),
            None => {
                let verdict = Verdict::from_issues(checking.issues.clone());
                Event::Validated { subject: Subject::Call, verdict, usage: None }.into()
            }
        },
        (Stage::Held, _) => {
            let reason = format!("a call of {} has run, and its result waits for approval", tool.name);
            Event::blocked(BlockKind::Approval, reason).into()
        }
        (Stage::Lost(loss), _) => shell_task::after_loss(state, call, loss).into(),
        (Stage::Started, _) => Effect::CallTool { call, tool: tool.clone() }.into(),
        (Stage::Orphaned, _) if state.model_context.repeatable.contains(&tool.name) => {
            Event::CallStarted { call }.into()
        }
        (Stage::Orphaned, _) => end(Err(format!("[{OUTCOME_UNKNOWN}]"))),
        (Stage::Prepared(guard), Ok(Intent::Change(change))) => {
            Effect::Change { call, change, guard: guard.clone() }.into()
        }

        _ if policy.deny.has(&tool.name) => {
            end(Err(format!("The tool {0} is denied by this task's policy (--deny {0}).", tool.name)))
        }
        (_, Err(cause)) => end(Err(cause)),
        (_, Ok(Intent::Question(question))) => Event::blocked(BlockKind::Question, question).into(),
        // Like a question, it needs no approval: it only stops the work.
        (_, Ok(Intent::GiveUp(_))) => end(Ok("The turn has failed with this reason.".to_owned())),
        (_, Ok(intent)) if let Some(step) = crate::approval::hold(state, calls, &intent) => step,

        (_, Ok(Intent::Shell { is_background: true, .. }))
            if let Some(cause) = crate::background::refusal(state) =>
        {
            end(Err(cause))
        }
        (stage, Ok(Intent::Wait(wait))) => wait.next(state, call, stage),
        (_, Ok(Intent::Shell { .. })) => {
            let purpose =
                if state.conversation.kind.is_shell() { Purpose::Answer(call) } else { Purpose::Call(call) };
            Event::CommandStarted { purpose }.into()
        }
        (_, Ok(Intent::Read(file))) => Effect::Read { call, file }.into(),
        (_, Ok(Intent::Change(change))) => Effect::Prepare { call, change }.into(),
        (_, Ok(Intent::Plan(_))) => end(Ok("The plan is recorded.".to_owned())),
        (_, Ok(Intent::Child(request))) => request.next(state, call),
        (_, Ok(Intent::Added)) if state.model_context.commands.contains_key(&tool.name) => {
            Event::CommandStarted { purpose: Purpose::Call(call) }.into()
        }
        (_, Ok(Intent::Added)) => Event::CallStarted { call }.into(),
    }
}
