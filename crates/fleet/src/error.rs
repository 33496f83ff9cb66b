//! What can go wrong in a fleet.

use std::{fmt::Display, io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message holds its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Bad usage or a bad setting. Nothing was recorded.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    System(String),
    #[error(transparent)]
    Store(#[from] basis_tasks_store::Error),
    #[error(transparent)]
    Runtime(#[from] basis_tasks_runtime::Error),
    #[error(transparent)]
    Repo(#[from] basis_tasks_repo::Error),
}

impl Error {
    /// `action` completes "cannot …".
    pub(crate) fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::System(format!("cannot {action}: {cause}"))
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        Self::cannot(format!("use {}", path.display()))
    }
}

/// The error and its sources, which is where client libraries keep the words that help.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
