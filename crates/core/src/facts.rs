//! The end of the system prompt, which tells the model where it works and under which rules.

use serde::{Deserialize, Serialize};

use crate::{SandboxMode, State, clip, is_default};

const MAX_CHECK_BYTES: usize = 2000;

/// What was true of the machine at spawn. The other facts follow from the state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostFacts {
    /// The operating system and the processor.
    pub system: String,
    /// Of the working directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
}

impl State {
    /// They change only when a person changes the settings, so each request extends the last. `None` for a
    /// task of an earlier release, whose prompt stays as it was.
    pub(crate) fn facts(&self) -> Option<String> {
        let host = self.model_context.host.as_ref()?;
        let settings = &self.settings;
        let mut facts = vec![
            format!("working directory: {}", settings.workdir.display()),
            format!("system: {}", host.system),
        ];
        let began = jiff::Timestamp::from(self.conversation.began.unwrap_or(self.task.created));
        facts.push(format!("date when this conversation began: {} (UTC)", began.strftime("%F")));
        facts.extend(match &self.lifecycle.history.worktree {
            Some(worktree) => Some(format!("git branch: {}, in a worktree of your own", worktree.branch)),
            None => host.branch.as_ref().map(|branch| format!("git branch at the start: {branch}")),
        });
        facts.extend((settings.policy.sandbox == SandboxMode::Off).then(|| "sandbox: none".to_owned()));
        facts.extend(settings.policy.describe());
        let check = |when: &str, command| format!("must pass {when}: `{}`", clip(command, MAX_CHECK_BYTES));
        facts.extend(self.answer_checks().iter().map(|it| check("before your answer is accepted", it)));
        facts.extend(settings.check_after.iter().map(|it| {
            let tools: Vec<_> = it.tools.0.iter().map(String::as_str).collect();
            check(&format!("after each call of {}", tools.join(", ")), &it.command)
        }));
        facts.extend((!settings.protect.is_empty()).then(|| {
            let globs = settings.protect.join("`, `");
            format!("protected, so your answer is refused while such a file is changed, added or deleted: `{globs}`")
        }));
        Some(format!("# This task\n\n- {}", facts.join("\n- ")))
    }
}
