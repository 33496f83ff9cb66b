//! The files that have a service manager keep the supervisor running.

use std::path::{Path, PathBuf};

use crate::exit::Refused;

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
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
        let (program, data_dir) = (quoted(&self.program), quoted(&self.data_dir).replace('$', "$$"));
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
ExecStart={program} supervise --data-dir {data_dir}
{variables}# Commands go on under their keepers when the supervisor stops.
KillMode=process
# A command that runs out of memory must not stop the supervisor.
OOMPolicy=continue
Restart=on-failure
RestartSec=5

[Install]
WantedBy=default.target
"
        )
    }

    fn for_launchd(&self) -> String {
        let string = |text: &str| {
            format!(
                "<string>{}</string>",
                text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
            )
        };
        let arguments =
            [self.program.as_str(), "supervise", "--data-dir", &self.data_dir].map(string).concat();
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
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
"#
        )
    }
}
