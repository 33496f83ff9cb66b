use std::path::PathBuf;

use anyhow::Context as _;
use clap::CommandFactory;

use crate::{Cli, exit::Exit, render::output};

const EXAMPLES: &str = "\
Examples:
  basis-tasks man | man -l -
  basis-tasks man ~/.local/share/man/man1";

/// Print the manual page, or write one for each verb into a folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    folder: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Exit> {
        if let Some(folder) = self.folder {
            let written = std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.with_context(|| format!("cannot write the pages into {}", folder.display()))?;
        } else {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page)?;
            output::write(page)?;
        }
        Ok(Exit::Done)
    }
}
