//! The folder in which commands find the steps' outputs. It is a cache of the log.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use basis_tasks_core::State;
use basis_tasks_store::Paths;

use crate::{Error, Result};

pub(crate) const OUTPUTS_VARIABLE: &str = "BASIS_TASKS_OUTPUTS";

pub(crate) struct Outputs {
    folder: PathBuf,
    /// By the step's place in the file: what this agent has made sure of.
    published: Vec<Option<Arc<str>>>,
}

impl Outputs {
    pub fn folder(workflow: &Paths) -> PathBuf {
        workflow.folder.join("outputs")
    }

    pub fn new(workflow: &Paths) -> Self {
        Self { folder: Self::folder(workflow), published: Vec::new() }
    }

    /// Makes the folder match the state, durably: a step may start after a power cut before this agent does.
    pub fn publish(&mut self, state: &State) -> Result<()> {
        self.try_publish(state)
            .map_err(|cause| Error::system(format!("write to {}", self.folder.display()), cause))
    }

    fn try_publish(&mut self, state: &State) -> io::Result<()> {
        let mut has_changed = self.published.is_empty();
        if has_changed {
            fs::create_dir_all(&self.folder)?;
            self.folder.parent().map(sync).transpose()?;
        }
        for (at, (step, output)) in state.flow().iter().flat_map(|flow| flow.outputs()).enumerate() {
            let address = |output: Option<&Arc<str>>| output.map(|text| text.as_ptr());
            if self.published.get(at).is_none_or(|known| address(known.as_ref()) != address(output)) {
                has_changed |= self.put(&self.folder.join(step.as_str()), output)?;
                match self.published.get_mut(at) {
                    Some(known) => *known = output.cloned(),
                    None => self.published.push(output.cloned()),
                }
            }
        }
        if has_changed { sync(&self.folder) } else { Ok(()) }
    }

    /// Whether the file had to change. An output that a rewind undid is removed.
    fn put(&self, path: &Path, output: Option<&Arc<str>>) -> io::Result<bool> {
        if fs::read(path).ok().as_deref() == output.map(|text| text.as_bytes()) {
            return Ok(false);
        }
        let Some(output) = output else { return fs::remove_file(path).map(|()| true) };
        let unfinished = self.folder.join(".new");
        let mut file = File::create(&unfinished)?;
        file.write_all(output.as_bytes())?;
        file.sync_data()?;
        fs::rename(unfinished, path).map(|()| true)
    }
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
