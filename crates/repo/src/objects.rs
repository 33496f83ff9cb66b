use std::fmt;
use std::str::FromStr;

use crate::Error;

/// The full id of a commit. It is hexadecimal, so git never takes it for an option.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Commit(String);

impl Commit {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The revision that names this commit's files.
    pub(crate) fn tree(&self) -> String {
        format!("{self}^{{tree}}")
    }

    /// The revision that names the `HEAD` on which this snapshot was taken.
    pub(crate) fn first_parent(&self) -> String {
        format!("{self}^1")
    }
}

impl FromStr for Commit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Error::UnknownCommit(text.to_owned()))
        }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The author of commits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub name: String,
    pub email: String,
}

impl Identity {
    /// The variables that make git use this identity, whatever its configuration says.
    pub fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", &self.name),
            ("GIT_AUTHOR_EMAIL", &self.email),
            ("GIT_COMMITTER_NAME", &self.name),
            ("GIT_COMMITTER_EMAIL", &self.email),
        ]
    }
}

impl Default for Identity {
    /// The built-in identity, for a machine on which none is set.
    fn default() -> Self {
        Self { name: "basis-tasks".into(), email: "basis-tasks@localhost".into() }
    }
}
