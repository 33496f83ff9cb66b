use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Context as _;
use basis_tasks_runtime::Timestamp;

use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::{now, output, shell_word},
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

/// For work that waits until `time`. A fleet's timers are kept by its servers.
pub fn warn_if_no_service(context: &Context, time: Timestamp) {
    if time > now() && context.fleet.is_none() && !has_service(context.tasks.data_dir()) {
        output::warning(
            "no service would bring the supervisor back after a reboot, so this would wait for your next \
             command; `basis-tasks service install` adds one",
        );
    }
}

/// Whether the service is installed, and is for this data dir.
fn has_service(data_dir: &Path) -> bool {
    let manager = Manager::NATIVE;
    let installed = manager.file().ok().and_then(|file| fs::read_to_string(file).ok());
    installed
        .zip(data_dir.to_str())
        .is_some_and(|(text, data_dir)| text.contains(&manager.argument(data_dir)))
}

/// False if the file is in place, but the manager could not be told.
fn install(context: &Context, manager: Manager, file: &Path, text: &str) -> anyhow::Result<bool> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    output::note(format!("Wrote {}.", file.display()));
    let path = file.to_string_lossy();
    let (domain, service) = launchd_targets();
    let (probe, start) = match manager {
        Manager::Systemd => (
            vec!["systemctl", "--user", "daemon-reload"],
            vec!["systemctl", "--user", "enable", "--now", UNIT_NAME],
        ),
        // Not `launchctl load`, which exits 0 when it fails.
        Manager::Launchd => {
            (vec!["launchctl", "print", &domain], vec!["launchctl", "bootstrap", &domain, &path])
        }
    };
    // A supervisor that was started on demand makes way, but only for a manager that answers.
    let outcome = run(&probe).and_then(|()| {
        if manager == Manager::Launchd {
            // `bootstrap` refuses a service that is loaded or disabled, so it reports it if these fail.
            let _ = run(&["launchctl", "bootout", &service]);
            let _ = run(&["launchctl", "enable", &service]);
        }
        context.tasks.shutdown()?;
        run(&start)
    });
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
        Manager::Launchd => run(&["launchctl", "bootout", &launchd_targets().1]),
    };
    if let Err(error) = stopped {
        output::warning(format!("the service may still run: {error:#}. `basis-tasks shutdown` stops it."));
    }
    fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    output::note(format!("Removed {}.", file.display()));
    Ok(true)
}

/// This user's login domain, and the service in it.
fn launchd_targets() -> (String, String) {
    let domain = format!("gui/{}", rustix::process::getuid().as_raw());
    let service = format!("{domain}/{LABEL}");
    (domain, service)
}

/// Whether this user's service file names `data_dir`.
pub fn is_installed_for(data_dir: &Path) -> bool {
    let text = Manager::NATIVE.file().ok().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    ['"', '<'].iter().any(|end| text.contains(&format!("{}{end}", data_dir.display())))
}

fn run(words: &[&str]) -> anyhow::Result<()> {
    let (program, arguments) = words.split_first().context("no program")?;
    let ran = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    anyhow::ensure!(ran.status.success(), "{program} said: {}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(())
}

const LABEL: &str = "basis-tasks.supervisor";
pub const UNIT_NAME: &str = "basis-tasks.service";
/// What the supervisor reads when it starts.
const PASSED_ON: [&str; 4] =
    ["XDG_CONFIG_HOME", "BASIS_TASKS_MAX_RUNNING", "BASIS_TASKS_WATCH", "BASIS_TASKS_LOG"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Manager {
    Systemd,
    Launchd,
}

pub struct Unit {
    program: String,
    data_dir: String,
    variables: Vec<(&'static str, String)>,
}

impl Manager {
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };

    /// An argument of the program, as the file has it.
    fn argument(self, text: &str) -> String {
        match self {
            Self::Systemd => quoted(text).replace('$', "$$"),
            Self::Launchd => string(text),
        }
    }

    pub fn file(self) -> Result<PathBuf, Refused> {
        let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = || {
            folder("HOME").ok_or_else(|| {
                Refused("HOME is not set; use `service print`, and save the file yourself".into())
            })
        };
        Ok(match (self, folder("XDG_CONFIG_HOME")) {
            (Self::Systemd, Some(config)) => config.join("systemd/user").join(UNIT_NAME),
            (Self::Systemd, None) => home()?.join(".config/systemd/user").join(UNIT_NAME),
            (Self::Launchd, _) => home()?.join(format!("Library/LaunchAgents/{LABEL}.plist")),
        })
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

fn string(text: &str) -> String {
    format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

impl Unit {
    pub fn new(program: &Path, data_dir: &Path) -> Result<Self, Refused> {
        let plain = |path: &Path| {
            let text = path.to_str().filter(|text| !text.chars().any(char::is_control)).map(str::to_owned);
            text.ok_or_else(|| {
                Refused(format!("a service file cannot name {path:?}; move it to a plainer path"))
            })
        };
        let set = PASSED_ON.iter().filter_map(|name| Some((*name, std::env::var_os(name)?)));
        let variables =
            set.map(|(name, value)| Ok((name, plain(value.as_ref())?))).collect::<Result<_, _>>()?;
        Ok(Self { program: plain(program)?, data_dir: plain(data_dir)?, variables })
    }

    pub fn text(&self, manager: Manager) -> String {
        match manager {
            Manager::Systemd => self.for_systemd(),
            Manager::Launchd => self.for_launchd(),
        }
    }

    fn for_systemd(&self) -> String {
        let (program, data_dir) = (quoted(&self.program), Manager::Systemd.argument(&self.data_dir));
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))));
        let variables: String = variables.collect();
        format!(
            "# To go on after a reboot with nobody logged in: loginctl enable-linger
[Unit]
Description=basis-tasks supervisor
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={program} supervise --replace --data-dir {data_dir}
{variables}# Commands go on under their keepers when the supervisor stops.
KillMode=process
# A command that runs out of memory must not stop the supervisor.
OOMPolicy=continue
# Also after a clean exit, which is how `shutdown` and an upgrade end it.
Restart=always
RestartSec=5

[Install]
WantedBy=default.target
"
        )
    }

    fn for_launchd(&self) -> String {
        let arguments = [self.program.as_str(), "supervise", "--replace", "--data-dir", &self.data_dir]
            .map(string)
            .concat();
        let variables: String = self
            .variables
            .iter()
            .map(|(name, value)| format!("<key>{name}</key>{}", string(value)))
            .collect();
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key><array>{arguments}</array>
  <key>EnvironmentVariables</key><dict>{variables}</dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
"#
        )
    }
}
