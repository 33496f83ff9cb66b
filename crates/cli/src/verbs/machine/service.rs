use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Context as _;
use basis_tasks_runtime::Timestamp;
use basis_tasks_web::HostName;

use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::{now, output, shell_word},
    verbs::serve,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks service install
  basis-tasks service install --serve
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
    /// Act on a second service, which keeps `serve` running
    #[arg(long)]
    serve: bool,
    /// As for `serve`
    #[arg(long, value_name = "ADDRESS", requires = "serve", value_parser = serve::address)]
    listen: Option<SocketAddr>,
    /// As for `serve`
    #[arg(long, value_name = "NAME", requires = "serve")]
    allow_host: Vec<HostName>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Service {
    Supervisor,
    Server,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Supervisor => "supervisor",
            Self::Server => "server",
        }
    }

    /// For systemd.
    fn unit(self) -> &'static str {
        match self {
            Self::Supervisor => "basis-tasks.service",
            Self::Server => "basis-tasks-serve.service",
        }
    }

    /// For launchd.
    fn label(self) -> String {
        format!("basis-tasks.{}", self.name())
    }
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
        let service = if self.serve { Service::Server } else { Service::Supervisor };
        let text = Unit::new(service, &program, self.arguments(), context.tasks.data_dir())?.text(manager);
        let result = match self.action {
            Action::Print if !context.json => return Ok(output::write(text).map(|_| Exit::Done)?),
            Action::Print => serde_json::json!({ "text": text }),
            Action::Install => {
                let file = manager.file(service)?;
                let started = install(context, manager, service, &file, &text)?;
                if self.serve {
                    self.tell_of_page(context);
                }
                serde_json::json!({ "started": started, "file": file.to_string_lossy() })
            }
            Action::Uninstall => serde_json::json!({ "removed": uninstall(manager, service)? }),
        };
        if context.json {
            output::json(&result)?;
        }
        Ok(Exit::Done)
    }

    fn arguments(&self) -> Vec<String> {
        if !self.serve {
            return vec!["supervise".to_owned(), "--replace".to_owned()];
        }
        let listen = self.listen.map(|address| format!("--listen={address}"));
        let hosts = self.allow_host.iter().map(|name| format!("--allow-host={name}"));
        // What a service prints goes to a log.
        ["serve", "--hide-token"].map(str::to_owned).into_iter().chain(listen).chain(hosts).collect()
    }

    fn tell_of_page(&self, context: &Context) {
        self.listen.inspect(|address| serve::warn_unless_loopback(*address));
        let listen = self.listen.map(|it| format!(" --listen {}", shell_word(&it.to_string())));
        output::note(format!(
            "For the page's URL, run: {} serve --url{}",
            context.program,
            listen.unwrap_or_default()
        ));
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
    let installed = manager.file(Service::Supervisor).ok().and_then(|file| fs::read_to_string(file).ok());
    installed
        .zip(data_dir.to_str())
        .is_some_and(|(text, data_dir)| text.contains(&manager.argument(data_dir)))
}

/// False if the file is in place, but the manager could not be told.
fn install(
    context: &Context,
    manager: Manager,
    service: Service,
    file: &Path,
    text: &str,
) -> anyhow::Result<bool> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    output::note(format!("Wrote {}.", file.display()));
    let path = file.to_string_lossy();
    let (domain, target) = launchd_targets(service);
    let (probe, start) = match manager {
        Manager::Systemd => (
            vec!["systemctl", "--user", "daemon-reload"],
            vec!["systemctl", "--user", "enable", "--now", service.unit()],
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
            let _ = run(&["launchctl", "bootout", &target]);
            let _ = run(&["launchctl", "enable", &target]);
        }
        match (service, manager) {
            (Service::Supervisor, _) => _ = context.tasks.shutdown()?,
            // One that runs would keep its old flags.
            (Service::Server, Manager::Systemd) => run(&["systemctl", "--user", "stop", service.unit()])?,
            (Service::Server, Manager::Launchd) => {}
        }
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
fn uninstall(manager: Manager, service: Service) -> anyhow::Result<bool> {
    let file = &manager.file(service)?;
    if !file.exists() {
        output::note("No service is installed.");
        return Ok(false);
    }
    let stopped = match manager {
        Manager::Systemd => run(&["systemctl", "--user", "disable", "--now", service.unit()]),
        Manager::Launchd => run(&["launchctl", "bootout", &launchd_targets(service).1]),
    };
    if let Err(error) = stopped {
        let advice = if service == Service::Supervisor { " `basis-tasks shutdown` stops it." } else { "" };
        output::warning(format!("the service may still run: {error:#}.{advice}"));
    }
    fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    output::note(format!("Removed {}.", file.display()));
    Ok(true)
}

/// This user's login domain, and the service in it.
fn launchd_targets(service: Service) -> (String, String) {
    let domain = format!("gui/{}", rustix::process::getuid().as_raw());
    let target = format!("{domain}/{}", service.label());
    (domain, target)
}

/// Whether this user's service file names `data_dir`.
pub fn is_installed_for(data_dir: &Path) -> bool {
    let text = Manager::NATIVE
        .file(Service::Supervisor)
        .ok()
        .and_then(|file| fs::read_to_string(file).ok())
        .unwrap_or_default();
    ['"', '<'].iter().any(|end| text.contains(&format!("{}{end}", data_dir.display())))
}

fn run(words: &[&str]) -> anyhow::Result<()> {
    let (program, arguments) = words.split_first().context("no program")?;
    let ran = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    anyhow::ensure!(ran.status.success(), "{program} said: {}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(())
}

/// What the supervisor reads when it starts.
const PASSED_ON: [&str; 4] =
    ["XDG_CONFIG_HOME", "BASIS_TASKS_MAX_RUNNING", "BASIS_TASKS_WATCH", "BASIS_TASKS_LOG"];
/// Tasks that are started from the page get the server's environment. No key is written to a service file.
const PASSED_TO_SERVER: [&str; 2] = ["PATH", "BASIS_TASKS_PUBLIC_URL"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Manager {
    Systemd,
    Launchd,
}

struct Unit {
    service: Service,
    program: String,
    /// Those before `--data-dir`.
    arguments: Vec<String>,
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

    fn file(self, service: Service) -> Result<PathBuf, Refused> {
        let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = || {
            folder("HOME").ok_or_else(|| {
                Refused("HOME is not set; use `service print`, and save the file yourself".into())
            })
        };
        Ok(match (self, folder("XDG_CONFIG_HOME")) {
            (Self::Systemd, Some(config)) => config.join("systemd/user").join(service.unit()),
            (Self::Systemd, None) => home()?.join(".config/systemd/user").join(service.unit()),
            (Self::Launchd, _) => home()?.join(format!("Library/LaunchAgents/{}.plist", service.label())),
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
    fn new(
        service: Service,
        program: &Path,
        arguments: Vec<String>,
        data_dir: &Path,
    ) -> Result<Self, Refused> {
        let plain = |path: &Path| {
            let text = path.to_str().filter(|text| !text.chars().any(char::is_control)).map(str::to_owned);
            text.ok_or_else(|| {
                Refused(format!("a service file cannot name {path:?}; move it to a plainer path"))
            })
        };
        let names = PASSED_ON.iter().chain(PASSED_TO_SERVER.iter().filter(|_| service == Service::Server));
        let set = names.filter_map(|name| Some((*name, std::env::var_os(name)?)));
        let variables =
            set.map(|(name, value)| Ok((name, plain(value.as_ref())?))).collect::<Result<_, _>>()?;
        Ok(Self { service, program: plain(program)?, arguments, data_dir: plain(data_dir)?, variables })
    }

    fn text(&self, manager: Manager) -> String {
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
        let word = |text: &String| match text.chars().all(|it| it.is_ascii_lowercase() || it == '-') {
            true => text.clone(),
            false => Manager::Systemd.argument(text),
        };
        let (name, arguments) =
            (self.service.name(), self.arguments.iter().map(word).collect::<Vec<_>>().join(" "));
        format!(
            "# To go on after a reboot with nobody logged in: loginctl enable-linger
[Unit]
Description=basis-tasks {name}
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={program} {arguments} --data-dir {data_dir}
{variables}# Commands go on under their keepers when the {name} stops.
KillMode=process
# A command that runs out of memory must not stop the {name}.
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
        let words = [&self.program].into_iter().chain(&self.arguments).map(String::as_str);
        let arguments: String = words.chain(["--data-dir", &self.data_dir]).map(string).collect();
        let label = self.service.label();
        let variables: String = self
            .variables
            .iter()
            .map(|(name, value)| format!("<key>{name}</key>{}", string(value)))
            .collect();
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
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
