//! Looks after the processes of one command: drains them, reaps them, and ends them when it must.

use std::{
    io::{ErrorKind, Read},
    os::{fd::AsFd, unix::fs::MetadataExt},
    time::{Duration, Instant},
};

use basis_tasks_core::Exit;
use basis_tasks_sys::{self as sys, Process, Signals};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, Signal, WaitOptions},
};

use super::shell::{Shell, Stream};
use crate::calls::{Local, Order, Recorder, Termination, Wire, with_descendants};

const PIECE_BYTES: usize = 16 << 10;
const USUAL_PIPE_BYTES: usize = 64 << 10;
/// The most that a pipe can hold. Reading stops there, since a background process may print for ever.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// How often a keeper without an agent looks whether its task still exists.
const DELETION_CHECK: Duration = Duration::from_secs(2);

pub struct Watch<'a> {
    pub recorder: Recorder<Local>,
    signals: &'a Signals,
    streams: Vec<Stream>,
    /// Until it is reaped, which keeps its pid from being reused.
    shell: Option<Pid>,
    /// The first reason for the end: the shell's own exit, or ours for ending it.
    exit: Option<Exit>,
    has_children: bool,
    termination: Option<Termination>,
    /// When the next timed step is due.
    next_step: Instant,
}

impl<'a> Watch<'a> {
    pub fn new(recorder: Recorder<Local>, signals: &'a Signals) -> Self {
        let next_step = Instant::now() + DELETION_CHECK;
        let streams = Vec::new();
        Self {
            recorder,
            signals,
            streams,
            shell: None,
            exit: None,
            has_children: false,
            termination: None,
            next_step,
        }
    }

    /// Returns when the shell exits or, if it is being ended, when all its processes have.
    pub fn until_exit(&mut self, shell: Shell, deadline: Option<Instant>, agent: &mut Wire) -> Exit {
        (self.shell, self.streams, self.has_children) =
            (Pid::from_raw(shell.pid.cast_signed()), shell.streams, true);
        let mut agent = Some(agent);
        loop {
            if agent.as_mut().is_some_and(|agent| matches!(agent.take(), Ok(Some(Order::Stop)))) {
                self.end(Exit::Stopped);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                self.end(Exit::TimedOut);
            }
            // It has failed whatever it does next, and may have no timeout.
            if self.recorder.has_overflowed && self.exit.is_none() {
                self.end(Exit::TooMuchOutput);
            }
            let is_over = if self.termination.is_some() { self.escalate() } else { self.exit.is_some() };
            if is_over {
                break;
            }
            if self.sleep(agent.as_deref(), deadline) {
                agent.take_if(|agent| !agent.fill());
            }
        }
        self.drain(MAX_PIPE_BYTES);
        for stream in &mut self.streams {
            self.recorder.push(&stream.mask.flush(), stream.is_stdout);
        }
        self.exit.clone().unwrap_or(Exit::Unknown)
    }

    pub fn has_processes(&self) -> bool {
        self.has_children || !self.streams.is_empty()
    }

    /// Stays with the processes that the shell left.
    pub fn until_all_gone(mut self) {
        while self.has_processes() && !self.escalate() {
            self.sleep(None, None);
        }
        self.drain(MAX_PIPE_BYTES);
    }

    /// Waits for anything to happen and deals with it. True if it is the agent that has something to say.
    fn sleep(&mut self, agent: Option<&Wire>, deadline: Option<Instant>) -> bool {
        let step = (agent.is_none() || self.termination.is_some()).then_some(self.next_step);
        let wake = [step, deadline.filter(|_| self.termination.is_none())].into_iter().flatten().min();
        // An hour is within what every system's `poll` takes.
        let timeout =
            wake.map(|wake| wake.saturating_duration_since(Instant::now()).min(Duration::from_secs(3600)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());

        let pipes = self.streams.iter().map(|stream| stream.pipe.as_fd());
        let sources = [self.signals.as_fd()].into_iter().chain(pipes).chain(agent.map(AsFd::as_fd));
        let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interruption is a signal, which the next round sees.
        let _ = poll(&mut sources, timeout.as_ref());
        let is_ready =
            |source: Option<&PollFd<'_>>| source.is_some_and(|source| !source.revents().is_empty());
        let (has_signals, agent_spoke) =
            (is_ready(sources.first()), agent.is_some() && is_ready(sources.last()));

        self.drain(USUAL_PIPE_BYTES);
        if has_signals {
            let caught = self.signals.take();
            self.reap();
            if caught.request {
                self.end(Exit::Stopped);
            }
        }
        if agent.is_none() && self.termination.is_none() && Instant::now() >= self.next_step {
            self.next_step = Instant::now() + DELETION_CHECK;
            // Nobody could collect or cancel the command any more.
            if self.is_deleted() {
                self.end(Exit::Stopped);
            }
        }
        agent_spoke
    }

    /// Whether the command's folder was deleted, as opposed to moved.
    fn is_deleted(&self) -> bool {
        self.recorder.output.metadata().is_ok_and(|file| file.nlink() == 0)
            && !self.recorder.folder().0.exists()
    }

    /// Reads up to `limit` bytes of each stream, and drops the streams that have ended.
    fn drain(&mut self, limit: usize) {
        let mut piece = [0; PIECE_BYTES];
        self.streams.retain_mut(|stream| {
            let mut left = limit;
            while left > 0 {
                match stream.pipe.read(&mut piece) {
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                        break;
                    }
                    Ok(0) | Err(_) => {
                        self.recorder.push(&stream.mask.flush(), stream.is_stdout);
                        return false;
                    }
                    Ok(length) => {
                        self.recorder.push(&stream.mask.push(&piece[..length]), stream.is_stdout);
                        left = left.saturating_sub(length);
                    }
                }
            }
            true
        });
    }

    fn reap(&mut self) {
        self.has_children = loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.shell == Some(pid) => {
                    self.shell = None;
                    let exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                    self.exit.get_or_insert(exit.unwrap_or(Exit::Unknown));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
    }

    /// Begins to end every process. `reason` is the outcome unless the shell has exited by itself.
    fn end(&mut self, reason: Exit) {
        if self.termination.is_none() {
            self.reap();
            self.exit.get_or_insert(reason);
            (self.termination, self.next_step) = (Some(Termination::begin()), Instant::now());
        }
    }

    /// Takes the termination a step further if one is due, and says whether it is over.
    fn escalate(&mut self) -> bool {
        let Some(termination) = &mut self.termination else { return false };
        if self.has_children && Instant::now() < self.next_step {
            return false;
        }
        if let (true, Some(group)) = (termination.is_past_grace(), self.shell) {
            // At one stroke, which no process can outrun by forking.
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        let processes = own_processes();
        termination.signal(&processes);
        self.next_step = Instant::now() + Termination::STEP;
        (processes.is_empty() && !self.has_children) || termination.has_timed_out()
    }
}

/// The session counts too, for systems where orphans do not come to us.
fn own_processes() -> Vec<Process> {
    let keeper = std::process::id();
    with_descendants(&sys::processes(), |process| process.parent == keeper || process.session == keeper)
}
