//! Signals as a descriptor to poll, for a process without an async runtime.

use std::{
    io::{self, PipeReader, Read},
    os::fd::{AsFd, BorrowedFd},
};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGXFSZ};

/// Becomes readable when a child ends or a [`Request`](crate::Signal::Request) comes.
///
/// It also makes the process outlive hang-ups, interrupts, `SIGTERM` and a limit on file size. They are
/// caught rather than ignored, so that children start with the default for each. Make one per process.
pub struct Signals(PipeReader);

/// What came since the last look.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caught {
    pub request: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let signals = [SIGCHLD, SIGUSR1, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ];
        crate::raw::send_signals_to(writer.into(), &signals)?;
        Ok(Self(reader))
    }

    /// Never blocks.
    pub fn take(&self) -> Caught {
        let (mut caught, mut numbers) = (Caught::default(), [0; 256]);
        while let Ok(count) = (&self.0).read(&mut numbers) {
            caught.request |= numbers[..count].contains(&(SIGUSR1 as u8));
            if count < numbers.len() {
                break;
            }
        }
        caught
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
