use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::Context as _;

use super::unit::{Manager, UNIT_NAME, Unit};
use crate::{
    context::Context,
    exit::Exit,
    render::{output, shell_word},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks service install
  basis-tasks service print --manager launchd
  basis-tasks service uninstall";

/// Have systemd or launchd keep the supervisor running, so that tasks go on after a reboot
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    action: Action,
    /// Default: this system's own
    #[arg(long)]
    manager: Option<Manager>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Write the file for your user, and start the service
    Install,
    /// Stop the service and remove the file; tasks are kept
    Uninstall,
    /// Only show the file
    Print,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let manager = self.manager.unwrap_or(Manager::NATIVE);
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let text = Unit::new(&program, context.tasks.data_dir())?.text(manager);
        let result = match self.action {
            Action::Print if !context.json => return Ok(output::write(text).map(|_| Exit::Done)?),
            Action::Print => serde_json::json!({ "text": text }),
            Action::Install => {
                let file = manager.file()?;
                serde_json::json!({ "started": install(context, manager, &file, &text)?, "file": file.to_string_lossy() })
            }
            Action::Uninstall => serde_json::json!({ "removed": uninstall(manager, &manager.file()?)? }),
        };
        if context.json {
            output::json(&result)?;
        }
        Ok(Exit::Done)
    }
}

/// False if the file is in place, but the manager could not be told.
fn install(context: &Context, manager: Manager, file: &Path, text: &str) -> anyhow::Result<bool> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    output::note(format!("Wrote {}.", file.display()));
    let path = file.to_string_lossy();
    let (probe, start) = match manager {
        Manager::Systemd => (
            vec!["systemctl", "--user", "daemon-reload"],
            vec!["systemctl", "--user", "enable", "--now", UNIT_NAME],
        ),
        Manager::Launchd => (vec!["launchctl", "version"], vec!["launchctl", "load", "-w", &path]),
    };
    // A supervisor that was started on demand makes way, but only for a manager that answers.
    let outcome = run(&probe).and_then(|()| Ok(context.tasks.shutdown()?)).and_then(|_| run(&start));
    match &outcome {
        Ok(()) => output::note("The service runs."),
        Err(error) => {
            let line: Vec<_> = start.iter().map(|word| shell_word(word)).collect();
            output::warning(format!(
                "the service is not started: {error:#}. Start it with: {}",
                line.join(" ")
            ));
        }
    }
    if manager == Manager::Systemd {
        output::note("For tasks to go on while you are logged out, run: loginctl enable-linger");
    }
    Ok(outcome.is_ok())
}

/// False if there was no service.
fn uninstall(manager: Manager, file: &Path) -> anyhow::Result<bool> {
    if !file.exists() {
        output::note("No service is installed.");
        return Ok(false);
    }
    let stopped = match manager {
        Manager::Systemd => run(&["systemctl", "--user", "disable", "--now", UNIT_NAME]),
        Manager::Launchd => run(&["launchctl", "unload", &file.to_string_lossy()]),
    };
    if let Err(error) = stopped {
        output::warning(format!("the service may still run: {error:#}. `basis-tasks shutdown` stops it."));
    }
    fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    output::note(format!("Removed {}.", file.display()));
    Ok(true)
}

fn run(words: &[&str]) -> anyhow::Result<()> {
    let (program, arguments) = words.split_first().context("no program")?;
    let ran = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    anyhow::ensure!(ran.status.success(), "{program} said: {}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(())
}
