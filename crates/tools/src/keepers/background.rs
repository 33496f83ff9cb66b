//! The agent's side of background commands. Each keeps its keeper, and is followed through its folder.

use std::{io, task::Poll};

use basis_tasks_core::{
    CallId, Event, Exit, Finished, Job, Purpose, State, Trace,
    background::{self, BackgroundEffect, BackgroundEvent},
};

use super::{Host, Keepers, MAX_TRIES, unstarted};
use crate::{Sandbox, calls::Excerpt};

impl<H: Host> Keepers<H> {
    /// As [`run`](Self::run), and gives the event for it. A background command is not waited for.
    pub async fn run_for(
        &mut self,
        purpose: &Purpose,
        folder: u64,
        job: &Job,
        sandbox: Option<&Sandbox>,
    ) -> io::Result<Event> {
        let (Purpose::Call(call), true) = (purpose, job.is_background) else {
            return Ok(purpose.ended(folder, self.run(folder, job, sandbox).await?));
        };
        self.send(folder, job.clone(), sandbox.cloned(), MAX_TRIES)?;
        match self.report(folder).await? {
            Some(finished) => Ok(purpose.ended(folder, finished)),
            None => self.started(*call, folder),
        }
    }

    pub async fn perform(&mut self, effect: BackgroundEffect, state: &State) -> io::Result<Event> {
        let (folder, is_to_stop) = match effect {
            BackgroundEffect::Adopt { call, folder } => return self.started(call, folder),
            BackgroundEffect::Watch(folders) => (self.first_to_end(&folders).await?, false),
            BackgroundEffect::Stop(folders) => {
                // All at once, so that their grace periods overlap.
                for folder in &folders {
                    if self.is_running(*folder)? {
                        self.ask_to_stop(*folder)?;
                    }
                }
                (*folders.first().ok_or(io::ErrorKind::InvalidInput)?, true)
            }
            BackgroundEffect::Peek { call, folders } => match self.find_ended(&folders)? {
                Some(folder) => (folder, false),
                None => {
                    let outputs = folders.iter().map(|folder| Ok((*folder, self.output_so_far(*folder)?)));
                    return Ok(background::still_running(
                        state,
                        call,
                        &outputs.collect::<io::Result<Vec<_>>>()?,
                    ));
                }
            },
        };
        Ok(BackgroundEvent::Ended { folder, finished: self.result_of(folder, is_to_stop).await? }.into())
    }

    fn started(&mut self, call: CallId, folder: u64) -> io::Result<Event> {
        // After a pause the keeper's report may be unread. Its folder says the same.
        self.sent.remove(&folder);
        let files = self.folder(folder);
        if files.exists(&self.host)? && files.trace(&self.host)? == Trace::Unmarked {
            // The keeper could not start it, and died before it said so.
            let exit = Exit::NotStarted("its keeper could not start it".to_owned());
            return Ok(Purpose::Call(call).ended(folder, unstarted(exit)));
        }
        let group = files.state(&self.host)?.shell.map(|shell| shell.pid);
        Ok(background::started(call, folder, &files.output(), group))
    }

    async fn result_of(&mut self, folder: u64, is_to_stop: bool) -> io::Result<Finished> {
        match self.folder(folder).trace(&self.host)? {
            // The model was told that it began. A power cut has taken the folder, or it is on another host.
            Trace::Unmarked => Ok(unstarted(Exit::Unknown)),
            _ if is_to_stop => self.stop(folder, false).await,
            _ => self.wait(folder, false).await,
        }
    }

    fn is_running(&self, folder: u64) -> io::Result<bool> {
        Ok(self.folder(folder).trace(&self.host)? == Trace::KeeperAlive)
    }

    fn find_ended(&self, folders: &[u64]) -> io::Result<Option<u64>> {
        for folder in folders {
            if !self.is_running(*folder)? {
                return Ok(Some(*folder));
            }
        }
        Ok(None)
    }

    /// A keeper's death counts as an end.
    async fn first_to_end(&mut self, folders: &[u64]) -> io::Result<u64> {
        if let Some(folder) = self.find_ended(folders)? {
            return Ok(folder);
        }
        for folder in folders {
            if !self.adopted.contains_key(folder) {
                self.adopted.insert(*folder, self.host.watch_lock(&self.folder(*folder).state_file())?);
            }
        }
        let mut waits: Vec<_> = (self.adopted.iter_mut())
            .filter(|(folder, _)| folders.contains(folder))
            .map(|(folder, wait)| (*folder, Box::pin(self.host.unlocked(wait))))
            .collect();
        let (folder, result) = std::future::poll_fn(|context| {
            let mut polled =
                waits.iter_mut().map(|(folder, wait)| wait.as_mut().poll(context).map(|it| (*folder, it)));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await;
        drop(waits);
        self.adopted.remove(&folder);
        result.map(|()| folder)
    }

    fn output_so_far(&self, folder: u64) -> io::Result<String> {
        let file = self.folder(folder).output();
        Ok(Excerpt::of_file(&self.host, &file, u64::MAX)?.text(&file))
    }
}
