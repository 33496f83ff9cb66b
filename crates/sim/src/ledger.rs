//! What really happened, as the world outside saw it. No crash erases it, and the product never reads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fmt,
    path::PathBuf,
};

use basis_tasks_core::{Exit, MessageId, Policy, Receipt, Seq, TaskId, Timestamp};

use crate::{
    disk::{FileSystem, Inode},
    machine::Pid,
};

/// A serial number in the text of a message or a call, by which it is known wherever it turns up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(pub u64);

impl Token {
    /// The first in `text`, if it is whole: a power cut can tear a dropped file that its writer did not sync.
    pub fn find(text: &str) -> Option<Self> {
        text.split_once('#')?.1.split_once('#')?.0.parse().ok().map(Self)
    }

    /// That of a message, as opposed to a text that quotes one.
    pub fn of_message(text: &str) -> Option<Self> {
        Self::find(text.strip_prefix("message ")?)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}#", self.0)
    }
}

pub struct Message {
    pub task: TaskId,
    pub text: String,
    /// The id under which its sender may send it again.
    pub key: Option<MessageId>,
    /// The time that it was sent for, if it is for later.
    pub not_before: Option<Timestamp>,
    /// The serial number at which it was acknowledged, or left the inbox, or was durably in it.
    pub accepted: Option<Token>,
    /// Where it was dropped, while its writer's carelessness could still lose it.
    pub unsynced: Option<(PathBuf, Inode)>,
}

/// A command that began.
pub struct Execution {
    pub task: TaskId,
    pub folder: Seq,
    pub keeper: Pid,
    pub command: String,
    pub input: Option<String>,
    pub is_background: bool,
    /// `None` if its keeper did not live to see one.
    pub exit: Option<Exit>,
}

/// A request that the model replied to.
pub struct Exchange {
    /// The messages that it held.
    pub seen: Vec<Token>,
    /// Those with no reply after them.
    pub unanswered: Vec<Token>,
    pub passes_review: bool,
}

#[derive(Default)]
pub struct Ledger {
    serial: u64,
    pub crashes: u64,
    pub met_disk_error: BTreeSet<Pid>,
    /// Who made each file and folder, by the path that it was made at.
    pub makers: BTreeMap<PathBuf, Pid>,
    /// Files whose sync failed.
    pub unsaved: BTreeSet<Inode>,
    /// Tasks whose spawn was acknowledged, with their outboxes.
    pub spawned: BTreeMap<TaskId, PathBuf>,
    pub messages: BTreeMap<Token, Message>,
    /// Controls that were acknowledged as staged.
    pub controls: Vec<(TaskId, Receipt)>,
    pub withdrawn: BTreeSet<MessageId>,
    /// Calls that a person was shown before they ran, and approved.
    pub approved: BTreeSet<Token>,
    pub executions: Vec<Execution>,
    /// Commands that were marked as started, and whose keepers have recorded no end.
    pub abandoned: BTreeSet<(TaskId, Seq)>,
    /// How often each call of any tool began.
    pub begun: BTreeMap<Token, u32>,
    /// Calls of tools other than `shell` that did their work.
    pub completed: BTreeSet<Token>,
    pub exchanges: BTreeMap<Token, Exchange>,
    /// Reply files that a reader could have seen before a power cut.
    pub shown: Vec<(TaskId, OsString, Vec<u8>)>,
}

impl Ledger {
    pub fn token(&mut self) -> Token {
        self.serial += 1;
        Token(self.serial)
    }

    pub fn accept(&mut self, message: Token) {
        let now = self.token();
        self.messages.entry(message).and_modify(|message| _ = message.accepted.get_or_insert(now));
    }

    /// Notes that a call begins, and judges whether it may.
    pub fn begin(&mut self, call: Token, tool: &str, policy: &Policy) -> Result<(), String> {
        *self.begun.entry(call).or_default() += 1;
        if policy.deny.has(tool) {
            Err(format!("approvals: call {call} ran, though {tool} is denied"))
        } else if policy.ask_before.has(tool) && !self.approved.contains(&call) {
            Err(format!("approvals: call {call} of {tool} ran without its approval"))
        } else {
            Ok(())
        }
    }

    pub fn execution(&self, task: &TaskId, folder: Seq) -> Option<&Execution> {
        self.executions.iter().find(|it| it.folder == folder && it.task == *task)
    }

    /// A dropped file that has left the inbox is accepted. One that is still there is its writer's risk,
    /// and so is one that the disk failed to write.
    pub fn before_power_cut(&mut self, files: &FileSystem) {
        self.crashes += 1;
        let now = self.token();
        for message in self.messages.values_mut() {
            let unsynced = message.unsynced.take().filter(|(_, node)| !self.unsaved.contains(node));
            if unsynced.is_some_and(|(path, node)| files.find(&path).ok() != Some(node)) {
                message.accepted = Some(now);
            }
        }
        for (task, outbox) in &self.spawned {
            let replies =
                files.files_in(outbox).map(|(name, bytes)| (task.clone(), name.clone(), bytes.to_vec()));
            let unseen: Vec<_> = replies.filter(|reply| !self.shown.contains(reply)).collect();
            self.shown.extend(unseen);
        }
    }
}

/// What the command in `folder` prints.
pub fn output_of(folder: Seq) -> String {
    format!("output of command {folder}.")
}
