//! The agent's side of running commands.

mod background;
mod host;
mod orphans;

pub use orphans::end_orphans;

use std::{
    collections::{BTreeMap, btree_map},
    ffi::OsString,
    io::{self, ErrorKind},
    path::PathBuf,
    time::Duration,
};

use basis_tasks_core::{Exit, Finished, Job, Span, Trace};
use basis_tasks_sys::Signal;
pub use host::{Host, Link, on_end};

use crate::{
    Mask, Sandbox,
    calls::{Folder, Identity, Local, Order, Report, Start, Termination},
};

/// How many keepers are given one command, if each is lost before it marks the start.
const MAX_TRIES: u8 = 3;
/// A keeper that has not ended its command by then is killed.
const STOP_LIMIT: Duration = Termination::LIMIT.saturating_add(Duration::from_secs(2));
/// How long to wait for a keeper that still holds an answer for which the disk had no room.
const SAVE_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct KeeperSetup {
    /// Holds a folder for each command. It is made when first needed, but its parent is not.
    pub calls_dir: PathBuf,
    /// The program, by its full path, and the arguments that reach [`keeper_main`](crate::keeper_main).
    pub launch: (PathBuf, Vec<OsString>),
    /// The commands' whole environment. A variable that holds one of the mask's secrets is left out.
    pub env: BTreeMap<OsString, OsString>,
    pub mask: Mask,
}

/// Runs a task's commands, each at most once, for the holder of the task's lock.
///
/// A command is named by the number of its folder, which must be durable before [`Self::run`] is called
/// and is never used again. Dropping a future, or the whole value, leaves the command running.
pub struct Keepers<H: Host = Local> {
    host: H,
    setup: KeeperSetup,
    idle: Option<H::Link>,
    spare: Option<Folder>,
    /// The commands that we sent and have no report of.
    sent: BTreeMap<u64, Sent<H::Link>>,
    /// The commands of earlier agents that we wait for.
    adopted: BTreeMap<u64, H::LockWait>,
    released: Vec<Folder>,
}

struct Sent<L> {
    link: L,
    start: Start,
    tries_left: u8,
    is_stopping: bool,
}

impl Keepers {
    /// Starts nothing.
    pub fn new(mut setup: KeeperSetup) -> Self {
        // Processes are recognised by this path, so every agent must spell it alike.
        let parent = setup.calls_dir.parent().and_then(|parent| parent.canonicalize().ok());
        if let Some((parent, name)) = parent.zip(setup.calls_dir.file_name()) {
            setup.calls_dir = parent.join(name);
        }
        Self::on(Local, setup)
    }

    /// Runs a command with no keeper and no folder, for when nothing can be written. Its output is dropped,
    /// and so is its timeout if the future is.
    pub async fn run_unrecorded(&self, job: Job) -> io::Result<()> {
        host::run_unrecorded(&self.setup, job).await
    }
}

impl<H: Host> Keepers<H> {
    #[doc(hidden)]
    pub fn on(host: H, setup: KeeperSetup) -> Self {
        Self {
            host,
            setup,
            idle: None,
            spare: None,
            sent: BTreeMap::new(),
            adopted: BTreeMap::new(),
            released: Vec::new(),
        }
    }

    /// For the commands to come. The idle keeper is let go, since its environment may hold a new secret.
    pub fn set_mask(&mut self, mask: Mask) {
        (self.setup.mask, self.idle) = (mask, None);
    }

    /// Runs a command. It is sent on the first poll; if the future is then dropped, [`Self::wait`] goes on.
    ///
    /// After an error, such as a full disk, [`Self::settle_trace`] tells whether it began.
    pub async fn run(&mut self, folder: u64, job: &Job, sandbox: Option<&Sandbox>) -> io::Result<Finished> {
        if !self.sent.contains_key(&folder) {
            self.send(folder, job.clone(), sandbox.cloned(), MAX_TRIES)?;
        }
        self.wait(folder, job.wants_stdout).await
    }

    /// What became of a command. Once it is [`Trace::Unmarked`], no earlier agent's keeper can start it.
    pub async fn settle_trace(&mut self, folder: u64) -> io::Result<Trace> {
        self.fence()?;
        Ok(match self.folder(folder).trace(&self.host)? {
            Trace::Unmarked if self.sent.contains_key(&folder) => Trace::KeeperAlive,
            trace => trace,
        })
    }

    /// Collects a command, or waits for it. If its keeper died, what is left of it is ended first.
    pub async fn wait(&mut self, folder: u64, wants_stdout: bool) -> io::Result<Finished> {
        if let Some(finished) = self.report(folder).await? {
            return Ok(finished);
        }
        let files = self.folder(folder);
        loop {
            match self.settle_trace(folder).await? {
                Trace::Unmarked => return Ok(unstarted(Exit::NotStarted("no keeper started it".to_owned()))),
                Trace::KeeperAlive => {
                    let wait = match self.adopted.entry(folder) {
                        btree_map::Entry::Occupied(entry) => entry.into_mut(),
                        btree_map::Entry::Vacant(entry) => {
                            entry.insert(self.host.watch_lock(&files.state_file())?)
                        }
                    };
                    let result = self.host.unlocked(wait).await;
                    self.adopted.remove(&folder);
                    result?;
                    if !files.exists(&self.host)? {
                        // Deleted under us: it did start, whatever a new look would say.
                        return self.abandon(&files).await;
                    }
                }
                Trace::Abandoned => return self.abandon(&files).await,
                Trace::Exited => {
                    if wants_stdout && self.host.is_locked(&files.stdout())? {
                        let mut wait = self.host.watch_lock(&files.stdout())?;
                        within(&self.host, SAVE_LIMIT, self.host.unlocked(&mut wait)).await;
                    }
                    return files.collect(&self.host, wants_stdout);
                }
            }
        }
    }

    /// Ends a command and all its processes: `SIGTERM`, then `SIGKILL`. One that had ended keeps its exit.
    pub async fn stop(&mut self, folder: u64, wants_stdout: bool) -> io::Result<Finished> {
        let keeper = match self.settle_trace(folder).await? {
            Trace::Unmarked => return Ok(unstarted(Exit::Stopped)),
            Trace::KeeperAlive => self.ask_to_stop(folder)?,
            Trace::Exited | Trace::Abandoned => None,
        };
        if let Some(result) = within(&self.host.clone(), STOP_LIMIT, self.wait(folder, wants_stdout)).await {
            return result;
        }
        self.signal(keeper, Signal::Kill);
        self.wait(folder, wants_stdout).await
    }

    /// Ends every process that any command of the task started, and returns when they are gone.
    pub async fn end_all(&mut self) -> io::Result<()> {
        self.end_all_with([]).await
    }

    /// As [`end_all`](Self::end_all), for other tasks too. The search of all processes is made once.
    pub async fn end_all_with(&mut self, others: impl IntoIterator<Item = Self>) -> io::Result<()> {
        let (mut calls_dirs, mut folders) = (Vec::new(), Vec::new());
        for mut other in others {
            other.stop_all(&mut calls_dirs, &mut folders).await?;
        }
        self.stop_all(&mut calls_dirs, &mut folders).await?;
        if calls_dirs.is_empty() {
            return Ok(());
        }
        let scopes: Vec<_> = calls_dirs.iter().map(PathBuf::as_path).collect();
        self.host.end_orphans(&scopes, &folders).await
    }

    /// Has the keepers end their commands, and adds the places by which their orphans are known.
    async fn stop_all(&mut self, calls_dirs: &mut Vec<PathBuf>, folders: &mut Vec<Folder>) -> io::Result<()> {
        self.idle = None;
        for folder in self.sent.keys().copied().collect::<Vec<_>>() {
            self.stop(folder, false).await?;
        }
        self.fence()?;
        let mut asked = Vec::new();
        for number in Folder::numbers(&self.host, &self.setup.calls_dir)? {
            let folder = self.folder(number);
            if folder.has_processes(&self.host)? {
                asked.push((self.ask_to_stop(number)?, self.host.watch_lock(&folder.output())?));
            }
            folders.push(folder);
        }
        let all_unlocked = async {
            for (_, wait) in &mut asked {
                self.host.unlocked(wait).await?;
            }
            io::Result::Ok(())
        };
        if !matches!(within(&self.host, STOP_LIMIT, all_unlocked).await, Some(Ok(()))) {
            asked.iter().for_each(|(keeper, _)| self.signal(*keeper, Signal::Kill));
        }
        // No command has ever run without this folder, so there is nothing to look for.
        if self.host.length(&self.setup.calls_dir)?.is_some() {
            calls_dirs.push(self.setup.calls_dir.clone());
        }
        Ok(())
    }

    /// Ends the processes that one command left running, and returns when they are gone.
    pub async fn end_leftovers(&self, folder: u64) -> io::Result<()> {
        let folder = self.folder(folder);
        self.host.end_orphans(&[&folder.0], std::slice::from_ref(&folder)).await
    }

    /// Gives up the folder of a command whose result is durable. It stays if its processes live or the
    /// result points into it.
    ///
    /// So that it delays no command, it is removed while the next one runs, or by a sweep or a drop.
    pub fn release(&mut self, folder: u64) {
        self.sent.remove(&folder);
        self.adopted.remove(&folder);
        self.released.push(self.folder(folder));
    }

    /// Removes, as [`Self::release`] would, every folder but those in `keep` and those under way.
    pub fn sweep(&mut self, keep: &[u64]) {
        self.spare = None;
        let numbers = self.fence().and_then(|()| Folder::numbers(&self.host, &self.setup.calls_dir));
        for number in numbers.inspect_err(|error| tracing::warn!(%error, "cannot sweep")).unwrap_or_default()
        {
            if !keep.contains(&number) && !self.sent.contains_key(&number) {
                self.release(number);
            }
        }
        self.remove_released();
    }

    fn remove_released(&mut self) {
        let unneeded =
            self.released.drain(..).filter(|folder| matches!(folder.is_needed(&self.host), Ok(false)));
        unneeded.for_each(|folder| folder.remove(&self.host));
    }

    fn folder(&self, number: u64) -> Folder {
        Folder::of(&self.setup.calls_dir, number)
    }

    fn fence(&self) -> io::Result<()> {
        let ours: Vec<&Folder> =
            self.sent.values().map(|sent| &sent.start.spare).chain(&self.spare).collect();
        Folder::fence(&self.host, &self.setup.calls_dir, &ours)
    }

    fn take_keeper(&mut self) -> io::Result<H::Link> {
        self.idle.take().map_or_else(|| self.host.launch(&self.setup), Ok)
    }

    fn take_spare(&mut self) -> io::Result<Folder> {
        let (host, calls_dir) = (&self.host, &self.setup.calls_dir);
        let make = || match Folder::make_spare(host, calls_dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                host.create_folder(calls_dir).and_then(|()| Folder::make_spare(host, calls_dir))
            }
            made => made,
        };
        self.spare.take().map_or_else(make, Ok).map_err(|error| self.cannot_start(error))
    }

    fn cannot_start(&self, error: io::Error) -> io::Error {
        let calls_dir = self.setup.calls_dir.display();
        io::Error::new(error.kind(), format!("cannot record a command in {calls_dir}: {error}"))
    }

    fn send(&mut self, number: u64, job: Job, sandbox: Option<Sandbox>, tries: u8) -> io::Result<()> {
        // Many tasks run one command only, such as a workflow's steps, and would not use another spare.
        let expects_more = self.idle.is_some();
        let (mut link, spare) = (self.take_keeper()?, self.take_spare()?);
        let start = Start { spare, folder: self.folder(number), job, sandbox, mask: self.setup.mask.clone() };
        link.send(Order::Start(Box::new(start.clone())));
        self.sent.insert(number, Sent { link, start, tries_left: tries - 1, is_stopping: false });
        // Done now, while the command runs, and not when the next one is waiting.
        self.remove_released();
        self.spare = if expects_more { self.take_spare().ok() } else { None };
        Ok(())
    }

    /// The result of a command that we sent. `None` if we did not, or if only its folder can tell.
    async fn report(&mut self, number: u64) -> io::Result<Option<Finished>> {
        while let Some(sent) = self.sent.get_mut(&number) {
            let report = sent.link.report().await;
            let Some(Sent { link, start, tries_left, is_stopping }) = self.sent.remove(&number) else {
                break;
            };
            let error = match report? {
                Some(Report::Finished { finished, is_free }) => {
                    if is_free {
                        self.idle = Some(link);
                    }
                    return Ok(Some(finished));
                }
                Some(Report::Started) => return Ok(None),
                Some(Report::Refused { os_error, cause }) => {
                    start.spare.revoke(&self.host)?;
                    let error =
                        os_error.map_or_else(|| io::Error::other(cause), io::Error::from_raw_os_error);
                    self.cannot_start(error)
                }
                // Only a spare that is still there proves that the keeper did not claim it.
                None if !start.spare.revoke(&self.host)? => return self.after_keeper_death(&start).await,
                None => io::Error::other("the keeper ended before it could start the command"),
            };
            match (is_stopping, tries_left) {
                (true, _) => return Ok(Some(unstarted(Exit::Stopped))),
                (false, 0) => return Err(error),
                (false, _) => self.send(number, start.job, start.sandbox, tries_left)?,
            }
        }
        Ok(None)
    }

    async fn after_keeper_death(&self, start: &Start) -> io::Result<Option<Finished>> {
        if start.folder.exists(&self.host)? { Ok(None) } else { self.abandon(&start.folder).await.map(Some) }
    }

    async fn abandon(&self, folder: &Folder) -> io::Result<Finished> {
        self.host.end_orphans(&[&folder.0], std::slice::from_ref(folder)).await?;
        folder.collect(&self.host, false)
    }

    /// Returns the keeper that was asked.
    fn ask_to_stop(&mut self, number: u64) -> io::Result<Option<Identity>> {
        let keeper = if let Some(sent) = self.sent.get_mut(&number) {
            // A signal could overtake the order to start.
            sent.link.send(Order::Stop);
            sent.is_stopping = true;
            sent.link.keeper()
        } else {
            let keeper = self.folder(number).state(&self.host)?.keeper;
            self.signal(keeper, Signal::Request);
            keeper
        };
        self.signal(keeper, Signal::Continue);
        Ok(keeper)
    }

    fn signal(&self, keeper: Option<Identity>, signal: Signal) {
        if let Some(keeper) = keeper {
            self.host.signal(keeper, signal);
        }
    }
}

impl<H: Host> Drop for Keepers<H> {
    fn drop(&mut self) {
        self.remove_released();
        self.spare.iter().for_each(|spare| spare.remove(&self.host));
    }
}

/// `None` if `work` takes longer than `limit`.
async fn within<T>(host: &impl Host, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = host.delay(limit) => None,
    }
}

fn unstarted(exit: Exit) -> Finished {
    Finished { exit, output: String::new(), stdout: None, duration_ms: Span::ZERO }
}
