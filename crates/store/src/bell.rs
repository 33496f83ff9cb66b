//! Word of changes, as a descriptor that any event loop can wait on.

use std::{
    fs, io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec},
    io::Errno,
};

/// Readable from a ring until it is drained. It may also ring when nothing has changed.
#[derive(Debug)]
pub struct Bell {
    fd: OwnedFd,
    fifo: Option<PathBuf>,
}

/// Rings one [`Bell`] of this process. Keep it for as long as the bell: once it is gone, the bell
/// stays readable.
#[derive(Debug)]
pub struct Rope(UnixStream);

impl Bell {
    pub fn pair() -> io::Result<(Self, Rope)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        Ok((Self { fd: ours.into(), fifo: None }, Rope(theirs)))
    }

    /// A bell that rings by itself, for where no one else can reach it.
    pub fn ticking(interval: Duration) -> io::Result<Self> {
        let (bell, rope) = Self::pair()?;
        thread::Builder::new().name("bell".to_owned()).spawn(move || {
            while rope.pull() {
                thread::sleep(interval);
            }
        })?;
        Ok(bell)
    }

    pub(crate) fn on_fifo(fd: OwnedFd, path: PathBuf) -> Self {
        Self { fd, fifo: Some(path) }
    }

    /// Silences the bell, and says whether it had rung.
    pub fn drain(&self) -> bool {
        let (mut rings, mut rang) = ([0; 512], false);
        while let Ok(count @ 1..) = rustix::io::read(&self.fd, &mut rings) {
            rang = true;
            if count < rings.len() {
                break;
            }
        }
        rang
    }

    /// Blocks until a ring, a signal or the timeout, and then drains.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // Whatever ended the wait, the caller's next step is to look.
        let _ = rustix::event::poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], timeout.as_ref());
        self.drain()
    }
}

impl Rope {
    /// Rings, and says whether the bell is still there.
    pub fn pull(&self) -> bool {
        matches!(rustix::io::write(&self.0, &[1]), Ok(_) | Err(Errno::AGAIN | Errno::INTR))
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsRawFd for Bell {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        if let Some(path) = &self.fifo {
            // If this fails, the next ring clears it away.
            let _ = fs::remove_file(path);
        }
    }
}
