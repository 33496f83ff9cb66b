//! How often each situation was reached. A check proves nothing about one that never is.

use std::{collections::BTreeMap, fmt};

const CRASH: &str = "crash: ";

const REQUIRED: &[&str] = &[
    "crash: agent",
    "crash: agent, before its recovery was logged",
    "crash: keeper",
    "crash: supervisor",
    "crash: verb",
    "crash: power cut",
    // The first table of recovery.
    "turn: rerun_prompt",
    "turn: continue_turn",
    "turn: rerun_message",
    "turn: reclaim_message",
    "turn: none",
    "turn: none, with a reply file owed",
    // The second.
    "call: collect",
    "call: adopt",
    "call: status without output",
    "call: run, never logged",
    "call: run, never marked",
    "call: run, safe to repeat",
    "call: unknown, its keeper died",
    "call: unknown, unmarked after a reboot",
    "call: unknown, an added tool was cut off",
    "background: collected",
    "background: unknown",
    "background: stopped",
    "disk: failed write",
    "disk: failed sync",
    "disk: data lost",
    "disk: name undone",
    "disk: snapshot compared",
    "blocked: approval",
    "blocked: question",
    "blocked: budget",
    "blocked: check",
    "blocked: crash",
    "blocked: error",
    "blocked: storage",
    "mail: repeated",
    "mail: rejected",
    "mail: steered",
    "mail: for later",
    "mail: withdrawn",
    "model: compacted",
    "model: fell back",
    "model: reasoning dropped",
    "model: retried",
    "model: reviewed",
    "person: approved",
    "person: denied",
    "person: answered",
    "person: paused",
    "person: resumed for later",
    "person: refused",
    "person: cancelled",
    "task: clock jumped",
    "task: notified",
    "task: remedied",
    "task: started after another",
    "task: started although another is not done",
    "task: restarted",
    "task: stuck in a loop",
    "task: waited with no agent",
    "child: its answer was collected",
    "batch: done",
    "batch: failed",
    "workflow: answered",
    "workflow: item",
    "workflow: round",
    "workflow: resumed after a failure",
    "workflow: recovered at a half-met join",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub(crate) fn add(&mut self, situation: &'static str) {
        *self.0.entry(situation).or_default() += 1;
    }

    pub fn absorb(&mut self, other: &Self) {
        for (situation, count) in &other.0 {
            *self.0.entry(situation).or_default() += count;
        }
    }

    /// Killed processes and power cuts. A power cut counts once, however many processes it ends.
    pub fn crashes(&self) -> u64 {
        self.0.iter().filter(|(situation, _)| situation.starts_with(CRASH)).map(|(_, count)| count).sum()
    }

    /// The situations that a fair sample of seeds must reach, and this one did not.
    pub fn missed(&self) -> Vec<&'static str> {
        REQUIRED.iter().copied().filter(|situation| !self.0.contains_key(situation)).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reached = self.0.iter().map(|(situation, count)| (*situation, *count));
        let mut rows = reached.chain(self.missed().into_iter().map(|situation| (situation, 0)));
        rows.try_for_each(|(situation, count)| writeln!(f, "{count:>9}  {situation}"))
    }
}
