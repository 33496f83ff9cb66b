//! Runs AI agent tasks in the background, and loses none of their work.
//!
//! [`Tasks`] is the API that the `basis-tasks` command uses. [`AsyncTasks`] is the same for programs on tokio,
//! and a [`Builder`] adds a model, tools or a store of your own.
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! use basis_tasks_runtime::{Spawn, Tasks, serve_roles};
//!
//! fn main() -> Result<ExitCode, basis_tasks_runtime::Error> {
//!     if let Some(code) = serve_roles() {
//!         return Ok(code);
//!     }
//!     let tasks = Tasks::open(None)?;
//!     let task = tasks.spawn(Spawn::new("Fix the failing tests"))?.id;
//!     println!("{:?}", tasks.wait(&task, None)?.status.answer);
//!     Ok(ExitCode::SUCCESS)
//! }
//! ```

mod agent;
mod asynchronous;
mod builder;
mod children;
#[doc(hidden)]
pub mod cli;
mod delivery;
mod dependencies;
mod deprecated;
mod diagnostics;
mod doctor;
#[doc(hidden)]
pub mod engine;
mod error;
mod extension;
mod feed;
mod follow;
mod host;
pub mod in_memory;
mod instructions;
#[doc(hidden)]
pub mod internal;
mod launch;
mod layout;
mod mcp_server;
pub mod model;
mod options;
mod process;
mod repair;
mod roles;
mod sandbox;
#[doc(hidden)]
pub mod scheduling;
mod submit;
mod supervisor;
mod tasks;
mod umask;
mod variables;
mod workflow;

pub use asynchronous::{AsyncFeed, AsyncTasks};
pub use basis_tasks_core::{
    At, BadId, BadSpan, BadTime, BlockKind, Budgets, CallId, Checkpoint, CheckpointPhase, Deadline, Level,
    MessageId, Network, OnCrash, Origin, Outcome, Pending, PlanStep, Progress, Remedy, RunReport,
    SandboxMode, Seq, SnapshotId, Span, Spent, StepStatus, Subject, TaskId, TaskReport, TaskState, Timestamp,
    Update, Verdict, WaitingOn,
    recovery::{Action, CallRecovery, Decision, Recovered, Recovery},
    workflow::{Count, StepName, StepReport, StepState, WorkflowReport},
};
pub use basis_tasks_tools::BackgroundProcess;
#[allow(deprecated)]
pub use builder::serve_roles_with;
pub use builder::{Builder, serve_roles};
pub use deprecated::*;
pub use doctor::{Finding, Health};
pub use error::{Error, ErrorKind, Result};
pub use extension::{AsyncTool, TaskContext, Tool, ToolCall};
pub use feed::{Call, EntryKind, EventKind, FeedItem, TaskEvent, TimelineEntry};
pub use options::{AgentKind, Effort, Env, Options};
#[doc(hidden)]
pub use options::{BadSetting, Config};
pub use repair::{LogProblem, Repaired, Verified};
pub use tasks::history::{
    Diff, Entries, FileChange, MergeOptions, MergeProgress, Merged, Rewound, Transcript,
};
pub use tasks::{
    Advice, Board, Changes, Feed, Filter, InboxItem, Message, MessageState, Places, Replied, Spawn, Spawned,
    Status, Sweep, Swept, TakenUp, Tasks, Waited,
};
pub use tasks::{Report, ReportEntry, ReportQuery, ReportSection, ReportTotals, history::Work};
pub use workflow::Workflow;

/// What a store of your own implements, for [`Builder::store`].
///
/// These types follow the format of the log, so unlike the rest of the crate they may change in any release.
pub mod store {
    pub use basis_tasks_core::{Digest, Mail, PendingReply, Receipt, Record, State};
    pub use basis_tasks_store::{
        Accepted, Audience, Error, FileStore, Journal, Paths, Position, Result, Source, Store, Subscription,
        Visit, Waiting,
    };
}
