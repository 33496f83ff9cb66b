//! From what a caller names to the settings that a task records.

mod apply;
mod batch;
mod config;
pub(crate) mod confinement;
mod connections;
mod extras;
mod keys;
mod list;
mod models;
mod outside;
mod profile;
mod real_paths;
mod resolve;
mod setters;
mod shell;
mod sources;
#[cfg(test)]
mod tests;
mod value;
mod zone;

use std::{ffi::OsString, path::PathBuf};

pub use basis_tasks_model::Env;
pub(crate) use batch::{check_for_batch, for_batch, price_for_batch};
pub use config::Config;
pub(crate) use confinement::{caveats, idle_protection};
pub(crate) use connections::Connections;
pub(crate) use extras::{amend_extras, keep_secrets_on_server, share_a_server};
pub use list::Options;
pub(crate) use models::ask_context_windows;
pub(crate) use profile::Profile;
pub(crate) use real_paths::real_paths;
pub(crate) use resolve::{Resolved, amend, resolve};
pub use setters::{AgentKind, Effort};
pub(crate) use sources::{drift, git_branch, note_file, read_text, repository_root};
pub(crate) use zone::instant_of;

/// A setting that was refused. It says where the setting came from, and what would do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(String);

impl BadSetting {
    /// `origin` is a flag, a variable or a place in a file.
    pub(crate) fn new(origin: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self(format!("{origin}: {problem}"))
    }
}

#[doc(hidden)]
impl From<BadSetting> for crate::Error {
    fn from(error: BadSetting) -> Self {
        Self::refused(&error).with_source(error)
    }
}

/// An empty variable counts as unset, as it does for most programs.
fn variable<'a>(env: &'a Env, name: &str) -> Option<&'a OsString> {
    env.get(std::ffi::OsStr::new(name)).filter(|value| !value.is_empty())
}

/// Reads a leading `~`, which no shell has expanded in a file.
fn expand_home(path: &std::path::Path, env: &Env) -> PathBuf {
    match (path.strip_prefix("~"), variable(env, "HOME")) {
        (Ok(rest), Some(home)) => PathBuf::from(home).join(rest),
        _ => path.to_owned(),
    }
}

fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}
