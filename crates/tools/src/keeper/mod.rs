//! The keeper: a process that runs an agent's commands, one at a time, and outlives the agent.
//!
//! All its descendants belong to one command, because a keeper whose command leaves processes behind
//! stays with them and takes no other.

mod output;
mod shell;
mod watch;

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::fd::AsFd,
    process::ExitCode,
    time::Instant,
};

use basis_tasks_core::Exit;
use basis_tasks_sys::{self as sys, Signals};
use output::Output;
use watch::Watch;

use crate::calls::{Entry, Identity, Order, Report, Start, Wire, line};

/// The whole life of a keeper process. Call it first thing in the program that
/// [`KeeperSetup::launch`](crate::KeeperSetup::launch) names.
///
/// Orders come on standard input. The arguments only show `ps` whose keeper this is.
pub fn keeper_main(_args: impl Iterator<Item = OsString>) -> ExitCode {
    sys::detach();
    match Keeper::new().and_then(Keeper::serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "a keeper takes its orders from an agent: {error}");
            ExitCode::FAILURE
        }
    }
}

struct Keeper {
    agent: Wire,
    signals: Signals,
    /// The first line of each command's `state`.
    signature: Vec<u8>,
}

impl Keeper {
    fn new() -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.local_addr()?;
        sys::become_subreaper()?;
        let process = Identity::of(std::process::id()).ok_or_else(|| io::Error::other("no start time"))?;
        let signature = line(&Entry::Keeper { process, boot: sys::boot_id() })?;
        Ok(Self { agent: Wire::new(socket), signals: Signals::catch()?, signature })
    }

    fn serve(mut self) -> io::Result<()> {
        loop {
            let goes_on = match self.agent.take()? {
                Some(Order::Start(start)) => self.keep(&start),
                Some(Order::Stop) => true,
                None => self.agent.fill(),
            };
            if !goes_on {
                return Ok(());
            }
        }
    }

    /// Sees one command through, and says whether the keeper is free for another.
    fn keep(&mut self, start: &Start) -> bool {
        // A request to stop that has come by now was meant for the last command.
        self.signals.take();
        let (mut state, file) = match self.claim(start) {
            Ok(files) => files,
            Err(error) => {
                let refusal = Report::Refused { os_error: error.raw_os_error(), cause: error.to_string() };
                return self.agent.send(&refusal).is_ok();
            }
        };
        let began = Instant::now();
        let output = Output::new(file, start.folder.clone(), start.job.wants_stdout);
        let mut watch = Watch::new(output, &self.signals);
        let exit = match shell::start(start) {
            Ok(shell) => {
                if let Some(identity) = Identity::of(shell.pid) {
                    record(&mut state, &Entry::Shell(identity));
                }
                let deadline = start.job.timeout.and_then(|timeout| began.checked_add(timeout.into()));
                watch.until_exit(shell, deadline, &mut self.agent)
            }
            Err(cause) => Exit::NotStarted(start.mask.text(&cause)),
        };
        let (end, finished) = watch.output.finish(exit, began.elapsed().into());
        record(&mut state, &Entry::End(end));

        // The locks go before the report does, so that the agent finds the folder free to remove.
        let left = watch.has_processes().then_some(watch);
        drop(state);
        let _ = self.agent.send(&Report::Finished { finished, is_free: left.is_none() });
        let Some(left) = left else { return true };
        self.agent.hang_up();
        left.until_all_gone();
        false
    }

    /// Marks the command as started, and returns its locked `state` and `output`.
    fn claim(&self, start: &Start) -> io::Result<(File, File)> {
        let lock = |path| {
            let file = File::options().append(true).open(path)?;
            file.try_lock()?;
            io::Result::Ok(file)
        };
        let (mut state, output) = (lock(start.spare.state_file())?, lock(start.spare.output())?);
        state.write_all(&self.signature)?;
        // This fails if a later agent has revoked the spare, or if the command has a folder already.
        fs::rename(&start.spare.0, &start.folder.0)?;
        Ok((state, output))
    }
}

/// If this fails, the agent still gets its report, and a later one calls the outcome unknown.
fn record(state: &mut File, entry: &Entry) {
    let _ = line(entry).and_then(|line| state.write_all(&line));
}
