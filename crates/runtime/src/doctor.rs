//! Checks whether this machine can run tasks, and says what to fix.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use basis_tasks_core::{Agent, Entry, FaultClass, ModelRequest, Span, TaskState};
use basis_tasks_model::{Client, Keys};
use basis_tasks_tools::Sandbox;
use notify::{RecursiveMode, Watcher};
use serde::Serialize;

use crate::{
    Config, Env, Filter, Options, Tasks,
    engine::{Clock, SystemClock},
    options::{self, Resolved},
    supervisor::presence,
};

/// The outcome of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub check: &'static str,
    pub health: Health,
    pub detail: String,
    /// What to do about it.
    pub mend: Option<String>,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    Ok,
    /// Tasks run, but something is lacking.
    Warning,
    Failure,
}

/// A check's detail, or what is wrong.
type Checked = Result<String, Complaint>;

struct Complaint(Health, String, String);

fn warning(detail: impl ToString, fix: impl ToString) -> Complaint {
    Complaint(Health::Warning, detail.to_string(), fix.to_string())
}

fn failure(detail: impl ToString, fix: impl ToString) -> Complaint {
    Complaint(Health::Failure, detail.to_string(), fix.to_string())
}

impl Tasks {
    /// Checks the settings, data dir, file system, watches, sandbox, tasks and model. It asks the model
    /// that `options` would choose one short question, and changes nothing.
    pub fn doctor(&self, options: &Options) -> Vec<Finding> {
        let checks = [
            ("settings", self.check_settings()),
            ("data dir", check_folder(&self.data_dir)),
            ("file system", check_file_system(&self.data_dir)),
            ("watches", self.check_watches()),
            ("sandbox", self.check_sandbox_support()),
            ("tasks", self.check_tasks()),
            ("model", check(options, &self.env)),
        ];
        let finding = |(check, outcome)| match outcome {
            Ok(detail) => Finding { check, health: Health::Ok, detail, mend: None },
            Err(Complaint(health, detail, fix)) => Finding { check, health, detail, mend: Some(fix) },
        };
        checks.into_iter().map(finding).collect()
    }

    fn check_settings(&self) -> Checked {
        let bad = |error| failure(error, "correct it, or remove it to get the default");
        let (config, limit) =
            (Config::load(&self.env).map_err(bad)?, Config::find_max_running(&self.env).map_err(bad)?);
        let file = config
            .path
            .filter(|path| path.exists())
            .map_or("no config file".to_owned(), |path| path.display().to_string());
        Ok(format!("{file}; up to {limit} tasks work at once"))
    }

    fn check_watches(&self) -> Checked {
        let fix = "raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl";
        notify::recommended_watcher(|_| ())
            .and_then(|mut watcher| {
                watcher.watch(nearest_folder(&self.data_dir), RecursiveMode::NonRecursive)
            })
            .map_err(|error| warning(format!("inboxes will be polled, which is slower: {error}"), fix))?;
        Ok("dropped files are seen at once".to_owned())
    }

    fn check_sandbox_support(&self) -> Checked {
        let unavailable = |what: &'static str| move |error| warning(error, what);
        let mut sandbox = Sandbox { hidden: self.data_dir.clone(), ..Sandbox::default() };
        sandbox.check().map_err(unavailable("use a kernel with Landlock, or leave --sandbox off"))?;
        Sandbox::check_namespaces().map_err(unavailable(
            "allow user namespaces; until then --sandbox works, but cannot keep .git/hooks and .git/config read-only",
        ))?;
        sandbox.loopback = Some(Default::default());
        sandbox.check().map_err(unavailable("leave --network on; --sandbox and --hide work"))?;
        let sockets = if basis_tasks_sys::can_limit_sockets() {
            ""
        } else {
            ", which on this kernel forbids all socket files"
        };
        Ok(format!("can enforce --sandbox, --hide and --network off{sockets}"))
    }

    fn check_tasks(&self) -> Checked {
        let tasks = self
            .list(&Filter { short_answers: true, ..Filter::default() })
            .map_err(|error| failure(error, "fix the data dir first"))?;
        if let Some(task) = tasks.iter().find(|task| task.state == TaskState::Damaged) {
            return Err(failure(
                format!("the log of task {} cannot be read", task.id),
                "run `basis-tasks verify`",
            ));
        }
        match tasks.iter().find(|task| task.state.is_working()) {
            Some(task) if !presence(&self.data_dir).is_running() => Err(warning(
                "work waits, and no supervisor runs",
                format!(
                    "run `basis-tasks resume {}`, and `basis-tasks service install` for reboots",
                    task.id
                ),
            )),
            _ => Ok(format!("{} stored", tasks.len())),
        }
    }
}

const LOW_SPACE_MIB: u64 = 100;
const ELSEWHERE: &str = "name a folder on a local disk with --data-dir or BASIS_TASKS_DATA_DIR";

/// The data dir, or the folder in which it would be made.
fn nearest_folder(data_dir: &Path) -> &Path {
    data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(data_dir)
}

fn check_folder(data_dir: &Path) -> Checked {
    let (shown, nearest) = (data_dir.display(), nearest_folder(data_dir));
    let about = nearest.metadata().map_err(|error| failure(format!("{shown}: {error}"), ELSEWHERE))?;
    match () {
        () if !about.is_dir() => Err(failure(format!("{} is not a folder", nearest.display()), ELSEWHERE)),
        () if nearest != data_dir => Ok(format!("{shown} will be made at the first spawn")),
        () if about.uid() != rustix::process::geteuid().as_raw() => {
            Err(failure(format!("{shown} is another user's"), ELSEWHERE))
        }
        () if about.mode() & 0o077 != 0 => {
            Err(warning(format!("others may enter {shown}"), "run `chmod 700` on it"))
        }
        () => Ok(shown.to_string()),
    }
}

fn check_file_system(data_dir: &Path) -> Checked {
    let folder = nearest_folder(data_dir);
    let scratch = folder.join(format!(".doctor-{}", std::process::id()));
    let outcome = fs::create_dir(&scratch).and_then(|()| {
        let outcome = try_operations(&scratch);
        fs::remove_dir_all(&scratch).and(outcome)
    });
    let fix = format!("free some space or fix the folder's rights, or {ELSEWHERE}");
    outcome.map_err(|error| {
        failure(format!("cannot write, sync, rename and lock in {}: {error}", folder.display()), &fix)
    })?;
    let free_mib = fs2::available_space(folder).map_err(|error| warning(error, ELSEWHERE))? >> 20;
    if free_mib < LOW_SPACE_MIB {
        return Err(warning(
            format!("only {free_mib} MiB are free"),
            "free some space; `basis-tasks gc` removes old tasks",
        ));
    }
    match kind_of(folder).as_deref() {
        Some(kind @ ("tmpfs" | "ramfs")) => {
            Err(warning(format!("{kind} forgets all tasks at a reboot"), ELSEWHERE))
        }
        Some(kind @ ("nfs" | "nfs4" | "cifs" | "smb3" | "9p" | "fuse.sshfs")) => {
            Err(warning(format!("on {kind}, locks and watches hold for one machine at best"), ELSEWHERE))
        }
        _ => Ok(format!("syncs, renames and locks work; {free_mib} MiB are free")),
    }
}

fn try_operations(folder: &Path) -> io::Result<()> {
    let (first, second) = (folder.join("first"), folder.join("second"));
    let mut file = File::create(&first)?;
    file.write_all(b"probe")?;
    file.sync_data()?;
    fs::rename(&first, &second)?;
    File::open(folder)?.sync_all()?;
    fs2::FileExt::try_lock_exclusive(&file)?;
    match fs2::FileExt::try_lock_shared(&File::open(&second)?) {
        Ok(()) => Err(io::Error::other("a lock does not keep others out")),
        Err(_) => Ok(()),
    }
}

/// The type of the mount that holds `folder`, where the system lists its mounts.
fn kind_of(folder: &Path) -> Option<String> {
    let (folder, mounts) = (folder.canonicalize().ok()?, fs::read_to_string("/proc/self/mounts").ok()?);
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (point, kind) = (fields.next()?.replace("\\040", " "), fields.next()?);
        folder.starts_with(&point).then_some((point.len(), kind))
    });
    holders.max_by_key(|(length, _)| *length).map(|(_, kind)| kind.to_owned())
}

const PROBE_TIMEOUT: Span = Span::from_secs(30);

fn check(options: &Options, env: &Env) -> Checked {
    let resolved = options::resolve(options, ".".as_ref(), env, None, None, SystemClock.now());
    let fix = match options.agent {
        Some(_) => "then run `basis-tasks doctor` again",
        None => "if you use an outside agent instead, run `basis-tasks doctor --agent NAME`",
    };
    let Resolved { settings, connections, .. } = resolved.map_err(|error| failure(error, fix))?;
    let Some(model) = settings.models.first().cloned() else {
        return Ok(match settings.agent {
            Agent::Outside(_) => "the agent is installed; its own login and model were not tried".to_owned(),
            _ => "this agent needs none".to_owned(),
        });
    };
    let named = format!("{} at {}", model.model, model.base_url);
    let request = ModelRequest {
        model,
        system: "Reply with one word.".into(),
        shared_system_bytes: 0,
        tools: Arc::default(),
        entries: vec![Arc::new(Entry::User("Are you there?".to_owned()))],
        effort: settings.effort,
        max_output_tokens: Some(64),
        stream_timeout: settings.stream_timeout.min(PROBE_TIMEOUT),
        cache_key: None,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failure(error, "raise the limit on open files"))?;
    let client = Client::new(Keys::new(&settings.models, env), env);
    let mut client = client.with_extras(connections.extras, env, &settings.workdir);
    let answer = runtime.block_on(client.ask(&request, &mut |_| ()));
    runtime.shutdown_background();
    answer.map(|_| format!("{named} answers")).map_err(|fault| {
        let detail = format!("{named}: {}", fault.cause);
        match fault.class {
            FaultClass::Transient | FaultClass::Timeout => {
                warning(detail, "try again later; a task would retry by itself")
            }
            FaultClass::Unreachable => {
                failure(detail, "start the server, or correct BASIS_TASKS_BASE_URL or the proxy")
            }
            FaultClass::Quota => failure(detail, "add credit, or name a --fallback-model"),
            _ => failure(detail, "check the key, BASIS_TASKS_MODEL and BASIS_TASKS_BASE_URL"),
        }
    })
}
