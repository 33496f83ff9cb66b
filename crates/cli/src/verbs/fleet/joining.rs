//! Turns the ordinary verbs to the fleet that is named, if one is.

use std::path::{Path, PathBuf};

use basis_tasks_fleet::{Error, Files, Fleet};
use basis_tasks_runtime::TaskId;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::{LOCAL, TO_WORK_ALONE};
use crate::{context::Context, exit::Refused};

/// The verbs that need nothing but the log. A verb that is in no list is refused.
const ANYWHERE: &str = "spawn run develop batch attach send wait report status list logs inbox top pause resume \
    cancel approve deny answer checkpoints show export rm gc mcp worker forward";
/// The verbs that read a task's worktree.
const AT_HOME: [&str; 2] = ["diff", "merge"];
pub(super) const NO_FLEET: &str = "no fleet is named; set BASIS_TASKS_FLEET_DATABASE and \
    BASIS_TASKS_FLEET_TEMPORAL, or `database` and `temporal` under [fleet] in the config file";

pub struct Membership {
    pub(super) fleet: Fleet,
    checkout: Option<PathBuf>,
}

impl Membership {
    /// Where a new task gets its worktree from, with `--repo`.
    pub fn checkout(&self) -> Option<&Path> {
        self.checkout.as_deref()
    }

    /// Where the task runs, in words and as JSON.
    pub fn whereabouts(&self, task: &TaskId) -> Option<(String, serde_json::Value)> {
        let place = self.fleet.whereabouts(task).ok()?;
        let words = match (&place.host, place.can_move) {
            (Some(host), true) => format!("any of queue {}; now {host}", place.queue),
            (None, true) => format!("any of queue {}", place.queue),
            (Some(host), false) => format!("only {host}"),
            (None, false) => format!("the first of queue {} to take it, and no other", place.queue),
        };
        Some((words, serde_json::to_value(place).ok()?))
    }
}

/// Adds the flags that say where a new task may run.
pub fn with_flags(command: Command) -> Command {
    let flag = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).help(help).help_heading("In a fleet")
    };
    let queue = flag("queue", "Run on the workers of this queue").value_name("NAME");
    let shared = flag("shared-dir", "Every worker sees the working directory, so any may run the task");
    let shared = shared.action(ArgAction::SetTrue);
    let repo = flag(
        "repo",
        "Work in a clone of this git repository, and push snapshots so that any worker can go on",
    )
    .value_name("URL")
    .conflicts_with_all(["shared-dir", "workdir"]);
    command.mut_subcommands(|verb| match verb.get_name() {
        "spawn" => verb.args([&queue, &shared, &repo]),
        "run" => verb.args([&queue, &shared]),
        "develop" | "batch" => verb.arg(&queue),
        _ => verb,
    })
}

pub fn join(context: &mut Context, matches: &ArgMatches) -> anyhow::Result<()> {
    let Some((verb, args)) = matches.subcommand().filter(|(verb, _)| !LOCAL.contains(verb)) else {
        return Ok(());
    };
    let text = |name| args.try_get_one::<String>(name).ok().flatten();
    let is_set = |name| matches!(args.try_get_one::<bool>(name), Ok(Some(true)));
    let files = match text("repo") {
        Some(url) => Files::Repo(url.clone()),
        None if is_set("shared-dir") => Files::Shared,
        None => Files::OnOneHost,
    };
    let refuse = |problem: String| Err(Refused(problem).into());
    let Some(fleet) = Fleet::open(context.tasks.data_dir(), &std::env::vars_os().collect())? else {
        return if files == Files::OnOneHost && text("queue").is_none() {
            Ok(())
        } else {
            refuse(NO_FLEET.into())
        };
    };
    if AT_HOME.contains(&verb) {
        for task in args.get_many::<String>("task").into_iter().flatten() {
            for part in fleet.tasks().with_worktrees(&fleet.tasks().find(task)?)? {
                fleet.require_files_here(&part)?;
            }
        }
    } else if !ANYWHERE.split(' ').any(|known| known == verb) {
        return refuse(format!("`{verb}` does not work in a fleet. {TO_WORK_ALONE}"));
    } else if verb == "inbox" && is_set("path") {
        return refuse(
            "a fleet's task has no inbox folder; `basis-tasks forward DIR TASK` gives it one".into(),
        );
    } else if is_set("refresh_env") {
        return refuse(
            "a fleet's task has its worker's environment and keys; restart the worker with new ones".into(),
        );
    }
    // A batch has no files, so any worker can take it.
    let files = if verb == "batch" { Files::Shared } else { files };
    let (fleet, checkout) = fleet.placing(text("queue").map(String::as_str), &files)?;
    context.tasks = fleet.tasks();
    context.fleet = Some(Membership { fleet, checkout });
    Ok(())
}

pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Refused(_)))
}
