//! The stored records of history, and the work on files that they call for.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Block, CallId, Entry, Event, MessageId, Outcome, Seq, Settings, TaskId, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub enum HistoryEvent {
    /// The task is to work in this worktree, which its first turn makes.
    WorktreePlanned(Box<WorktreeSpec>),
    Snapshotted {
        files: SnapshotId,
        /// Git's words on what it could not store.
        #[serde(default, skip_serializing_if = "is_default")]
        left_out: Option<String>,
    },
    /// The files are those of the checkpoint that the task has returned to.
    Restored,
    /// `text` replaces the instructions that were read from the checkout. Without it, they stay.
    InstructionsRead {
        #[serde(default, skip_serializing_if = "is_default")]
        text: Option<String>,
    },
    FilesFailed {
        cause: String,
    },
    /// A rewind is about to leave a state that no checkpoint has.
    Saved {
        phase: CheckpointPhase,
        files: Option<SnapshotId>,
    },
    Rewound(Box<Rewind>),
    /// The records so far are a copy of another task's, up to one of its checkpoints.
    Forked(Box<Fork>),
    /// The conversation begins with another task's.
    Continued {
        task: TaskId,
        conversation: Vec<Arc<Entry>>,
        #[serde(default, skip_serializing_if = "crate::is_default")]
        seen_files: Box<crate::SeenFiles>,
    },
    Updated {
        edits: Vec<Edit>,
        /// The files as the person left them.
        files: Option<SnapshotId>,
    },
}

impl From<HistoryEvent> for Event {
    fn from(event: HistoryEvent) -> Self {
        Self::History(event)
    }
}

/// Work on the worktree, answered by the event named or by [`HistoryEvent::FilesFailed`].
#[derive(Clone, Debug, PartialEq)]
pub enum FilesEffect {
    /// [`HistoryEvent::Snapshotted`].
    Create,
    /// [`FilesMerged`](crate::dependencies::DependencyEvent::FilesMerged), or a block.
    MergePredecessors,
    /// [`HistoryEvent::InstructionsRead`].
    ReadInstructions,
    /// [`HistoryEvent::Snapshotted`].
    Snapshot,
    /// [`HistoryEvent::Restored`].
    Restore(SnapshotId),
}

/// The git commit that holds a worktree's files at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotId(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorktreeSpec {
    /// The `.git` folder.
    pub repository: PathBuf,
    /// The top of the working tree that the task was spawned in.
    pub checkout: PathBuf,
    pub root: PathBuf,
    pub branch: String,
    /// The commit that it starts from.
    pub base: String,
    pub author_name: String,
    pub author_email: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Option<String>,
    /// Ignored files to copy from the checkout, by their paths from its top.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy: Vec<PathBuf>,
    /// `base` is from `--base`, so the files of earlier tasks are merged with it, and do not replace it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_base_named: bool,
    /// Set until the instructions have been read again, if the worktree may start from another commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: Option<CheckoutInstructions>,
}

impl WorktreeSpec {
    pub fn data_dir(&self) -> Option<&std::path::Path> {
        self.root.ancestors().nth(2)
    }
}

/// The part of the system prompt that was read from the checkout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckoutInstructions {
    /// In bytes.
    pub span: std::ops::Range<usize>,
    /// The checkout's commit at the time.
    pub commit: String,
}

/// The kind of resting point that a checkpoint is. Stored data with any other word does not load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[non_exhaustive]
pub enum CheckpointPhase {
    // Where two fall on one record, the later in this list stands.
    /// A reply and all its calls have ended. Work goes on with what follows.
    Completed,
    /// Paused, or a question waits for its answer.
    Interrupt,
    /// A call waits for approval. Work goes on ahead of the call.
    Before,
    /// A call's result waits for approval. The call is not made again.
    After,
    /// Edited by a person. Work goes on with the edit.
    Updated,
}

impl CheckpointPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Interrupt => "interrupt",
            Self::Before => "before",
            Self::After => "after",
            Self::Updated => "updated",
        }
    }
}

impl TryFrom<String> for CheckpointPhase {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let all = [Self::Completed, Self::Interrupt, Self::Before, Self::After, Self::Updated];
        let known = all.into_iter().find(|phase| phase.name() == word);
        known.ok_or_else(|| format!("unknown checkpoint phase {word:?}"))
    }
}

impl fmt::Display for CheckpointPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a task takes up a checkpoint's conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reentry {
    pub checkpoint: Seq,
    pub phase: CheckpointPhase,
    /// The approval or question that waited there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits_for: Option<Block>,
    /// The snapshot to put in the worktree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Option<SnapshotId>,
    /// What the model is told of calls that ran and are no longer in the conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undone: Option<Arc<str>>,
    /// Other models wrote the conversation than those that go on with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models_changed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    pub to: Reentry,
    /// The messages of the turn that is open again, with how many outcomes each has had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reopened: BTreeMap<MessageId, u32>,
    /// Likewise for the turn that is left unanswered. Being withdrawn is their outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawn: BTreeMap<MessageId, u32>,
}

impl Rewind {
    /// The outcome of each message in [`withdrawn`](Self::withdrawn).
    pub fn withdrawal() -> Outcome {
        Outcome::Withdrawn("a rewind undid the message's turn before it was answered".into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub task: TaskId,
    pub at: Reentry,
    /// The calls that the origin had begun since the checkpoint, for a model to be told of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub later_calls: Vec<String>,
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<WorktreeSpec>,
}

/// One change that a person makes to the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Set {
        key: String,
        value: Value,
    },
    /// The call under way gets this result, and is not made.
    Settle {
        call: CallId,
        text: String,
    },
    /// The result at this place in the conversation is replaced.
    Replace {
        call: CallId,
        entry: usize,
        text: String,
    },
    Arguments {
        call: CallId,
        json: String,
    },
}

impl Edit {
    pub fn describe(&self) -> String {
        match self {
            Self::Set { key, value } => format!("set {key} to {value}"),
            Self::Settle { call, text } | Self::Replace { call, text, .. } => {
                format!("result of {call}: {text}")
            }
            Self::Arguments { call, json } => format!("arguments of {call}: {json}"),
        }
    }
}
