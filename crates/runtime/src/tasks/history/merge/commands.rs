//! Runs commands on a merged result as the task's agent would: under a keeper, and in the task's sandbox.

use std::{
    cell::Cell,
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use basis_tasks_core::{DEFAULT_TIMEOUT, Exit, Job, Network, SandboxMode, Settings, State};
use basis_tasks_model::{Client, Keys};
use basis_tasks_repo::Worktree;
use basis_tasks_store::Paths;
use basis_tasks_tools::{KeeperSetup, Keepers, Mask, Sandbox, end_orphans};

use crate::{
    Env, Error, ErrorKind, Result, Tasks, launch,
    options::Connections,
    sandbox::sandbox_of,
    tasks::history::files::{adopt_identity, moved, spec_of},
};

/// How soon a running command notices that the merge is to stop.
const STOP_POLL: Duration = Duration::from_millis(100);

pub(super) struct Commands<'a> {
    /// The task's, with its folders moved to the trial worktree.
    settings: Settings,
    root: PathBuf,
    for_setup: Launch,
    for_checks: Launch,
    for_git: Launch,
    stop: &'a AtomicBool,
    started: Cell<u64>,
}

struct Launch {
    keeper: KeeperSetup,
    sandbox: Option<Sandbox>,
}

impl<'a> Commands<'a> {
    pub fn new(tasks: &Tasks, state: &State, trial: &Worktree, stop: &'a AtomicBool) -> Result<Self> {
        let (id, data_dir, spec) = (&state.task.id, &tasks.data_dir, spec_of(state)?);
        let (mut settings, root) = (state.settings.clone(), trial.root().to_owned());
        for path in settings.policy.allow_write.iter_mut().chain([&mut settings.workdir]) {
            if path.starts_with(&spec.root) {
                *path = moved(path, &spec.root, &root);
            }
        }
        trial.make_folder(&settings.workdir)?;

        let paths = paths_of_trial(&tasks.store.paths(id));
        fs::create_dir_all(&paths.folder)
            .map_err(|cause| Error::system(format!("make {}", paths.folder.display()), cause))?;
        let saved = tasks.store.env(id)?;
        let keys = Keys::new(&settings.models, &saved);
        let client = Client::new(keys.clone(), &saved);
        let mask =
            Mask::new(client.with_extras(Connections::of(&saved).extras, &saved, "/".as_ref()).secrets());
        let program =
            launch::keeper(data_dir).map_err(|cause| Error::system("find the keeper's program", cause))?;
        let launch = |env: Env, settings: &_| {
            let sandbox = sandbox_of(settings, data_dir, &paths);
            sandbox.as_ref().map(Sandbox::check).transpose().map_err(Error::refused)?;
            let env = launch::command_env(env, &keys, id, data_dir);
            let keeper = KeeperSetup {
                calls_dir: paths.calls.clone(),
                launch: program.clone(),
                env,
                mask: mask.clone(),
            };
            Ok::<_, Error>(Launch { keeper, sandbox })
        };
        let for_checks = launch(saved.clone(), &settings)?;
        let mut for_setup = settings.clone();
        for_setup.policy.network = Network::On;
        let for_setup = launch(saved.clone(), &for_setup)?;

        // Git must write the whole worktree. Only without a sandbox do hooks get the caller's environment.
        let (mut for_git, mut env) = (settings.clone(), saved);
        for_git.workdir = root.clone();
        match &mut for_git.policy.sandbox {
            SandboxMode::Off => env = tasks.env.clone(),
            mode => *mode = SandboxMode::Workspace,
        }
        adopt_identity(&mut env, spec);
        let for_git = launch(env, &for_git)?;
        Ok(Self { settings, root, for_setup, for_checks, for_git, stop, started: Cell::new(0) })
    }

    /// Returns its output if it fails.
    pub fn run_setup(&self, command: &str) -> Result<Option<String>> {
        self.run(&self.for_setup, &self.job(command))
    }

    /// Returns its output if it fails. `folder` is from the top of the worktree.
    pub fn run_check(&self, command: &str, folder: &Path) -> Result<Option<String>> {
        let job =
            Job { workdir: self.root.components().chain(folder.components()).collect(), ..self.job(command) };
        self.run(&self.for_checks, &Job { timeout: job.timeout.or(Some(DEFAULT_TIMEOUT)), ..job })
    }

    fn job(&self, command: &str) -> Job {
        Job {
            command: command.to_owned(),
            shell: self.settings.shell.clone(),
            workdir: self.settings.workdir.clone(),
            timeout: self.settings.command_timeout,
            env: self.settings.variables.clone().into_iter().collect(),
            ..Job::default()
        }
    }

    /// A [`basis_tasks_repo::Runner`].
    pub fn run_git(&self, words: &[&str], input: Option<&str>) -> Result<(), String> {
        let job = Job {
            command: shlex::try_join(words.iter().copied()).map_err(|error| error.to_string())?,
            workdir: self.root.clone(),
            timeout: self.settings.command_timeout.max(Some(DEFAULT_TIMEOUT)),
            input: input.map(str::to_owned),
            ..Job::default()
        };
        self.run(&self.for_git, &job).map_err(|error| error.to_string())?.map_or(Ok(()), Err)
    }

    fn run(&self, launch: &Launch, job: &Job) -> Result<Option<String>> {
        let (folder, stop) = (self.started.replace(self.started.get() + 1), self.stop);
        let finished = block_on(async || {
            let mut keepers = Keepers::new(launch.keeper.clone());
            let until_stopped = async {
                while !stop.load(Ordering::Relaxed) {
                    tokio::time::sleep(STOP_POLL).await;
                }
            };
            tokio::select! {
                biased;
                () = until_stopped => {}
                finished = keepers.run(folder, job, launch.sandbox.as_ref()) => return finished,
            }
            keepers.stop(folder, false).await
        });
        let finished =
            finished.map_err(|cause| Error::system("run a command on the merged result", cause))?;
        // That says nothing of the work, so it must not pass for a failed check.
        if finished.exit == Exit::Unknown {
            let cause = "a command on the merged result was cut off, since its keeper was killed";
            return Err(Error::new(ErrorKind::System, cause).with_hint("run `merge` again"));
        }
        Ok((finished.exit != Exit::Code(0)).then(|| finished.describe()))
    }
}

/// Commands on a merged result share no process, temporary file or loopback with the task's own.
fn paths_of_trial(task: &Paths) -> Paths {
    Paths::new(&task.folder.canonicalize().unwrap_or_else(|_| task.folder.clone()).join("merge"))
}

/// Ends what commands on a merged result have left running, and removes the trial worktree.
/// A merge that was killed leaves both behind.
pub(in crate::tasks::history) fn remove_trial(task: &Paths, worktree: &Worktree) -> Result<()> {
    let Paths { folder, calls, .. } = paths_of_trial(task);
    if folder.exists() {
        let ended = block_on(async || end_orphans(&calls).await);
        ended.map_err(|cause| Error::system("end the commands that ran on the merged result", cause))?;
        // This also removes the read-only folders that build tools leave in `TMPDIR`.
        Worktree::remove_folders(&folder)?;
    }
    Ok(worktree.trial().remove_if_present()?)
}

/// On a thread of its own, since the caller's may belong to a tokio runtime.
fn block_on<T: Send>(work: impl AsyncFnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work());
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
