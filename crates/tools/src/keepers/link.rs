//! An agent's hold on a keeper: a line to one that it started, or the lock of one that it found.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use tokio::{net::unix::pipe::Receiver, sync::oneshot};

use super::KeeperSetup;
use crate::calls::{CALL_VARIABLE, Identity, Order, Report, Wire};

/// Only a large order waits at all, and only a frozen keeper makes it wait long.
const SEND_LIMIT: Duration = Duration::from_secs(10);

/// Dropping it lets the keeper exit once its command has ended.
pub struct Link {
    wire: Wire,
    pub keeper: Option<Identity>,
    child: Option<std::process::Child>,
}

impl Link {
    pub fn launch(setup: &KeeperSetup) -> io::Result<Self> {
        let (program, args) = &setup.launch;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(SEND_LIMIT))?;
        let env = setup.env.iter();
        let env =
            env.filter(|(name, value)| *name != CALL_VARIABLE && !setup.mask.is_in(value.as_encoded_bytes()));
        let mut command = Command::new(program);
        command.arg0("basis-tasks").args(args).env_clear().envs(env).current_dir("/");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let child = command.spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start a keeper from {}: {error}", program.display()))
        })?;
        Ok(Self { wire: Wire::new(ours), keeper: Identity::of(child.id()), child: Some(child) })
    }

    /// A failure shows as a missing [`Self::report`]. A part of an order starts nothing.
    pub fn send(&mut self, order: &Order) {
        if self.wire.send(order).is_err() {
            self.wire.hang_up();
        }
    }

    /// `None` if the keeper is gone. Cancel-safe.
    pub async fn report(&mut self) -> io::Result<Option<Report>> {
        loop {
            if let Some(report) = self.wire.take()? {
                return Ok(Some(report));
            }
            // Registered anew each time, so that readiness is never stale and the read cannot block.
            // Only readiness is asked of the copy, which is the same for a socket as for a pipe.
            Receiver::from_owned_fd_unchecked(self.wire.as_fd().try_clone_to_owned()?)?.readable().await?;
            if !self.wire.fill() {
                return Ok(None);
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.wire.hang_up();
        if let Some(mut child) = self.child.take() {
            // So that a long-lived agent gathers no zombies.
            let _ = in_background(move || drop(child.wait()));
        }
    }
}

/// Completes when nobody holds the lock of `file`. The kernel tells, also when the holder is killed.
pub fn unlocked(file: &Path) -> io::Result<oneshot::Receiver<io::Result<()>>> {
    let (file, (sender, receiver)) = (File::open(file)?, oneshot::channel());
    in_background(move || {
        let result = loop {
            match file.lock_shared() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result,
            }
        };
        drop(file);
        let _ = sender.send(result);
    })?;
    Ok(receiver)
}

/// Not on tokio's blocking pool, whose shutdown would wait for the keeper.
fn in_background(wait: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().stack_size(64 << 10).spawn(wait).map(drop)
}
