//! A build without the `fleet` feature.

use std::{ffi::OsString, path::Path, process::ExitCode};

use basis_tasks_runtime::{Config, TaskId};

use super::{LOCAL, TO_WORK_ALONE};
use crate::{
    context::Context,
    exit::{Exit, Refused},
};

const ABSENT: &str = "this build cannot join a fleet; build one with `--features fleet`";

pub enum Membership {}

impl Membership {
    pub fn checkout(&self) -> Option<&Path> {
        match *self {}
    }

    pub fn whereabouts(&self, _task: &TaskId) -> Option<(String, serde_json::Value)> {
        match *self {}
    }
}

#[derive(clap::Subcommand)]
pub enum Verb {
    #[command(hide = true)]
    Worker(Anything),
    #[command(hide = true)]
    Forward(Anything),
}

#[derive(clap::Args)]
#[command(about = ABSENT)]
pub struct Anything {
    #[arg(hide = true, allow_hyphen_values = true)]
    _words: Vec<OsString>,
}

impl Verb {
    pub fn run(self, _context: &Context) -> anyhow::Result<Exit> {
        Err(Refused(ABSENT.into()).into())
    }
}

pub fn serve_role() -> Option<ExitCode> {
    None
}

pub fn with_flags(command: clap::Command) -> clap::Command {
    command
}

/// A task that was meant for a fleet must not quietly run here.
pub fn join(_context: &mut Context, matches: &clap::ArgMatches) -> anyhow::Result<()> {
    let is_local = matches.subcommand_name().is_some_and(|verb| LOCAL.contains(&verb));
    if is_local || Config::find_fleet(&std::env::vars_os().collect())?.is_empty() {
        return Ok(());
    }
    Err(Refused(format!("a fleet is named, but {ABSENT}. {TO_WORK_ALONE}")).into())
}

pub fn is_refusal(_error: &anyhow::Error) -> bool {
    false
}
