//! A command that a test can catch in the middle.

use std::fs;
use std::path::PathBuf;

use crate::process::{self, Pid};
use crate::{Machine, until};

/// Prints `NAME began`, waits for [`HeldCommand::release`], and prints `NAME ended`. Neither phrase
/// stands in the command's text, so finding one proves that its output was carried.
pub struct HeldCommand {
    name: String,
    /// Each run adds a line with its shell's process id.
    runs: PathBuf,
    release: PathBuf,
    program: PathBuf,
}

impl HeldCommand {
    pub(crate) fn new(machine: &Machine, name: &str) -> Self {
        Self {
            name: name.into(),
            runs: machine.home.join(format!("{name}.runs")),
            release: machine.home.join(format!("{name}.go")),
            program: machine.program.clone(),
        }
    }

    pub fn text(&self) -> String {
        let name = &self.name;
        format!(
            "n={name}; echo $n began; echo $$ >> ~/$n.runs; until [ -e ~/$n.go ]; do sleep 0.05; done; echo $n ended"
        )
    }

    #[track_caller]
    pub fn until_started(&self) {
        until(&format!("the command {} starts", self.name), || self.runs() > 0);
    }

    pub fn release(&self) {
        fs::write(&self.release, "").unwrap();
    }

    pub fn runs(&self) -> usize {
        fs::read_to_string(&self.runs).map_or(0, |text| text.matches('\n').count())
    }

    /// The shell of its latest run.
    #[track_caller]
    pub fn shell(&self) -> Pid {
        self.until_started();
        fs::read_to_string(&self.runs).unwrap().lines().last().unwrap().parse().unwrap()
    }

    /// The keeper of its latest run: the shell's nearest ancestor that is a `basis-tasks`.
    #[track_caller]
    pub fn keeper(&self) -> Pid {
        std::iter::successors(Some(self.shell()), |&pid| process::parent(pid))
            .find(|&pid| process::runs(pid, &self.program))
            .expect("the command has a keeper")
    }
}
