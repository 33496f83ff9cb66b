//! What the log adds up to, for an outside agent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Agent, CallId, Command, Digest, OutsideAgent, OutsideCall, PromptEnd, Purpose, Seq, State, size_of_all,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outside {
    pub(crate) underway: Underway,
    pub(crate) gap: Option<Gap>,
    /// The agent whose last answer came without a cost.
    pub(crate) without_cost: Option<String>,
}

/// The agent's own conversation. Going back in time does not undo it, so it says what it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsideSession {
    pub(crate) id: String,
    /// How many entries of our conversation it has.
    pub(crate) known: usize,
    pub(crate) fingerprint: Digest,
    /// The entries after those were sent, with no sign that they arrived.
    pub(crate) may_know_more: bool,
    /// The last total that the agent reported for it, in US dollars.
    pub(crate) cost: Option<f64>,
}

/// The latest prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Underway {
    pub reports: u64,
    /// Calls without a result. They enter the conversation with it, as they may end in any order.
    pub calls: Vec<OpenCall>,
    /// What the agent has said since its last call.
    pub answer: Arc<str>,
    pub has_acted: bool,
    pub has_finished_a_call: bool,
    /// A person gave a reason for a denial, and only a new prompt can carry it.
    pub has_unsent_reason: bool,
    pub estimated_tokens: u64,
    pub used_tokens: Option<u64>,
    /// Whether the last report was one of spending, after which shared budgets are looked at anew.
    pub has_just_spent: bool,
    pub end: Option<PromptEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub call: OutsideCall,
    pub gate: Gate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Gate {
    /// It may be running.
    Passed,
    Waiting,
    /// The bridge has not yet let it pass.
    Approved,
    Denied(String),
}

/// Work that was cut short, of which the agent has not been told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gap {
    /// Where its turn starts in the conversation.
    pub turn_start: usize,
    pub was_lost: bool,
}

impl State {
    /// The outside agent, then its fallbacks. Empty for any other kind of task.
    pub fn outside_agents(&self) -> &[OutsideAgent] {
        match &self.settings.agent {
            Agent::Outside(agents) => agents,
            _ => &[],
        }
    }

    /// The outside agent to prompt now.
    pub fn outside_agent(&self) -> Option<&OutsideAgent> {
        let agents = self.outside_agents();
        agents.get(self.conversation.attempt.model).or(agents.first())
    }

    /// How many models or outside agents there are to try.
    pub(crate) fn alternatives(&self) -> usize {
        match self.outside_agents() {
            [] => self.settings.models.len(),
            agents => agents.len(),
        }
    }

    pub(crate) fn bridge(&self) -> Option<&Command> {
        self.lifecycle.command.as_ref().filter(|command| command.purpose == Purpose::Prompt)
    }

    pub(crate) fn open_outside_calls(&self) -> impl Iterator<Item = (CallId, &OpenCall)> {
        let folder: Option<Seq> = self.bridge().map(|command| command.folder);
        let calls = self.conversation.kind.outside().into_iter().flat_map(|outside| &outside.underway.calls);
        calls.filter_map(move |open| Some((CallId::outside(folder?, open.call.number), open)))
    }

    /// The first of an outside agent's calls that wait for a person.
    pub(crate) fn waiting_outside_call(&self) -> Option<(CallId, &OutsideCall)> {
        self.open_outside_calls()
            .find(|(_, open)| open.gate == Gate::Waiting)
            .map(|(id, open)| (id, &open.call))
    }

    /// The agent's own conversation, unless ours has since taken another course.
    pub(crate) fn outside_session(&self) -> Option<&OutsideSession> {
        let session = self.lifecycle.outside_session.as_ref()?;
        (self.fingerprint(session.known)? == session.fingerprint).then_some(session)
    }

    /// Tells apart whatever a fork, a rewind, an edit, a fallback or a move would change.
    pub(crate) fn fingerprint(&self, entries: usize) -> Option<Digest> {
        let entries = self.conversation.entries.get(..entries)?;
        let message =
            self.conversation.turn.as_ref().filter(|_| self.settings.listener).map(|turn| &turn.message.id);
        let owner =
            (&self.task.id, message, &self.outside_agent()?.name, self.settings.workdir.to_string_lossy());
        serde_json::to_vec(&(owner, size_of_all(entries), entries.last())).ok().map(Digest::of)
    }
}
