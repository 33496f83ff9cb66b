//! Holds a call to the task's rules, remembers `approve --always`, and lets asks expire.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    BlockKind, CallId, CallResult, Calls, Digest, Effect, Event, Intent, Stage, State, Step, Timestamp,
    rules::{Decision, Finding, RealPaths, Target},
    workflow,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvals {
    /// What `approve --always` has allowed. Only a person adds to it.
    always: BTreeSet<Digest>,
    /// For the latest call of a file tool, with the path as the call has it.
    resolved: Option<(CallId, PathBuf, RealPaths)>,
    /// When the task last began to wait for a person.
    asked_at: Option<Timestamp>,
    /// How many approvals and questions have expired.
    pub expired: u32,
}

impl Intent {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Read(file) => Some(&file.path),
            Self::Change(change) => Some(change.path()),
            _ => None,
        }
    }
}

/// The step that comes before the call under way may run, if there is one.
pub(crate) fn hold(state: &State, calls: &Calls, intent: &Intent) -> Option<Step> {
    let (policy, call, tool) = (&state.settings.policy, calls.id(), &calls.current()?.name);
    if let Some(path) = intent.path() {
        let folders = policy.folders_to_resolve(tool)?;
        let real = state.real_paths(call, path);
        if !real.is_some_and(|real| folders.iter().all(|folder| real.folders.contains_key(folder))) {
            return Some(Effect::ResolvePaths { call, path: path.to_owned(), folders }.into());
        }
    }
    let target = state.target(calls, intent)?;
    match policy.judge(tool, target) {
        Decision::Run => None,
        Decision::Deny(cause) => {
            let text = format!("This call is denied by the task's rules, and none of it ran: {cause}.");
            Some(Event::CallEnded(CallResult::new(call, Err(text))).into())
        }
        Decision::Ask(_) if calls.stage != Stage::Fresh => None,
        Decision::Ask(_) if state.lifecycle.approvals.always.contains(&target.digest(tool)) => None,
        Decision::Ask(cause) => {
            let why = if cause.finding == Finding::Tool { String::new() } else { format!(": {cause}") };
            Some(
                Event::blocked(BlockKind::Approval, format!("a call of {tool} waits for approval{why}"))
                    .into(),
            )
        }
    }
}

/// The denial that is due, if nobody has settled an ask in time.
pub(crate) fn expire(state: &State, now: Timestamp) -> Option<Event> {
    state.ask_expires_at().filter(|due| now >= *due)?;
    let timeout = state.settings.policy.ask_timeout?;
    if let Some((step, _)) = state.gate() {
        return Some(workflow::fail_gate(
            step,
            &format!("nobody approved it within {timeout} (--ask-timeout)"),
        ));
    }
    let block = state.lifecycle.block.as_ref()?;
    let call = crate::waiting_call(state, block.on).ok()?;
    let note = if block.on == BlockKind::Question {
        format!("Nobody answered within {timeout}. Go on with your own judgment, and say what you assumed.")
    } else if state.conversation.calls().is_some_and(Calls::has_result) {
        format!("This call ran, but nobody approved its result within {timeout}, so it counts as denied.")
    } else {
        format!(
            "Nobody approved this call within {timeout}, so it is denied and did not run. Go on without it, \
             and say in your answer what is left undone."
        )
    };
    Some(Event::Denied { call, note, expired: true })
}

/// Takes in an event, before the rest of the state does.
pub(crate) fn follow(state: &mut State, event: &Event) {
    let always =
        matches!(event, Event::Approved { always: true, .. }).then(|| state.digest_of_call()).flatten();
    let is_gate_expired = state.gate().is_some_and(|(held, _)| {
        matches!(event, Event::Step(workflow::StepEvent::Ended { unit, .. }) if unit.step == *held)
            && state.ask_expires_at().is_some_and(|due| state.time >= due)
    });
    let (time, was_paused, approvals) = (state.time, state.lifecycle.paused, &mut state.lifecycle.approvals);
    match event {
        Event::PathsResolved { call, path, real } => {
            approvals.resolved = Some((*call, path.clone(), real.clone()))
        }
        // A link may have changed during the wait, so the path is resolved again for the rules that deny.
        Event::Approved { .. } => {
            approvals.always.extend(always);
            approvals.resolved = None;
        }
        Event::Blocked(_) => approvals.asked_at = Some(time),
        Event::Resumed(resume) if was_paused || resume.settings.is_some() => approvals.asked_at = Some(time),
        Event::Denied { expired: true, .. } => approvals.expired += 1,
        Event::Step(_) if is_gate_expired => approvals.expired += 1,
        _ => {}
    }
}

impl State {
    /// When the task's own approval or question expires. A child's is the child's to time.
    pub fn ask_expires_at(&self) -> Option<Timestamp> {
        let (timeout, lifecycle) = (self.settings.policy.ask_timeout?, &self.lifecycle);
        let block = lifecycle.block.as_ref()?;
        let is_asking = matches!(block.on, BlockKind::Approval | BlockKind::Question)
            && !lifecycle.paused
            && crate::waiting_call(self, block.on).is_ok();
        Some(lifecycle.approvals.asked_at.filter(|_| is_asking)? + timeout)
    }

    /// What `approve --always` would allow: the call under way, if it has not run.
    pub(crate) fn digest_of_call(&self) -> Option<Digest> {
        let calls = self.conversation.calls().filter(|calls| !calls.has_result())?;
        let intent = Intent::of(calls.current()?, &self.model_context.tools).ok()?;
        Some(self.target(calls, &intent)?.digest(&calls.current()?.name))
    }

    fn real_paths(&self, call: CallId, path: &Path) -> Option<&RealPaths> {
        let (id, written, real) = self.lifecycle.approvals.resolved.as_ref()?;
        (*id == call && written == path).then_some(real)
    }

    fn target<'a>(&'a self, calls: &'a Calls, intent: &'a Intent) -> Option<Target<'a>> {
        Some(match (intent, intent.path()) {
            (Intent::Shell { command, .. }, _) => Target::Command(command),
            (_, Some(written)) => Target::File { written, real: self.real_paths(calls.id(), written)? },
            _ => Target::Other(&calls.current()?.arguments),
        })
    }
}
