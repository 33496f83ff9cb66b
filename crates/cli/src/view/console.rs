//! The terminal's modes, and one place to wait for keys, signals and a task's feed.

use std::{
    io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    panic,
    sync::{
        Arc, Mutex, Once, PoisonError,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use crossterm::{
    event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    terminal::{disable_raw_mode, enable_raw_mode},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    termios::tcgetwinsize,
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH},
    iterator::Signals,
    low_level::emulate_default_handler,
};

use crate::render::Screen;

/// Past this many unread inputs, their senders wait.
const BACKLOG: usize = 4096;

#[derive(Debug)]
pub enum Input {
    Key(KeyEvent),
    Paste(String),
    /// Ctrl+C, as a key or as a signal.
    Interrupt,
    /// Ctrl+Z. Tidy up, then [`Console::suspend`].
    Suspend,
    /// The process is to end by this signal. Tidy up, then [`Console::die`].
    Ending(i32),
    /// The screen has another size, or a [job](Console::start) has a result.
    Refresh,
}

/// How typing reaches us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyboard {
    /// Nobody is there to type.
    None,
    /// A terminal that cannot redraw edits lines by itself.
    Lines,
    Keys,
}

impl Keyboard {
    pub fn detect() -> Self {
        let group = rustix::termios::tcgetpgrp(io::stdin());
        let is_in_background = group.is_ok_and(|group| group != rustix::process::getpgrp());
        match () {
            () if is_in_background || !io::stdin().is_terminal() || !io::stdout().is_terminal() => Self::None,
            () if Screen::stdout().is_live => Self::Keys,
            () => Self::Lines,
        }
    }
}

/// Make one per process. Dropping it puts the terminal back.
pub struct Console {
    pub keyboard: Keyboard,
    inputs: Receiver<Input>,
    wakeups: PipeReader,
    input_sender: InputSender,
}

/// Lets another thread hand in an input.
#[derive(Clone)]
pub struct InputSender {
    inputs: SyncSender<Input>,
    wakeups: Arc<PipeWriter>,
}

impl InputSender {
    /// False once the console is gone.
    pub fn send(&self, input: Input) -> bool {
        let is_open = self.inputs.send(input).is_ok();
        // A full pipe is readable already.
        let _ = (&*self.wakeups).write(&[0]);
        is_open
    }
}

impl Console {
    pub fn open(keyboard: Keyboard, surface: Surface) -> io::Result<Self> {
        let ((wakeups, waker), (sender, inputs)) = (io::pipe()?, mpsc::sync_channel(BACKLOG));
        rustix::io::ioctl_fionbio(&wakeups, true)?;
        rustix::io::ioctl_fionbio(&waker, true)?;
        let console = Self {
            keyboard,
            inputs,
            wakeups,
            input_sender: InputSender { inputs: sender, wakeups: waker.into() },
        };

        // signal-hook drops a signal that comes between the start and the end of its registration.
        let mut signals = basis_tasks_sys::with_signals_blocked(|| {
            Signals::new([SIGINT, SIGWINCH, SIGTERM, SIGQUIT, SIGTSTP])
        })?;
        if keyboard != Keyboard::None {
            // Otherwise it stays as it was, which `nohup` relies on.
            signals.add_signal(SIGHUP)?;
        }
        console
            .start(move |input_sender| signals.forever().for_each(|signal| pass_on(signal, input_sender)))?;
        console.take(surface)?;
        match keyboard {
            Keyboard::None => {}
            Keyboard::Lines => console.start(read_lines)?,
            Keyboard::Keys => console.start(read_keys)?,
        }
        Ok(console)
    }

    pub fn take(&self, surface: Surface) -> io::Result<()> {
        if self.keyboard == Keyboard::Keys { take_terminal(surface) } else { Ok(()) }
    }

    /// For a [`Surface::Whole`].
    pub fn clear(&self) -> io::Result<()> {
        send("\x1b[2J")
    }

    /// Columns and rows.
    pub fn size(&self) -> (u16, u16) {
        size()
    }

    /// Runs `job` on a thread of its own, which ends with the process.
    pub fn start<T>(&self, job: impl FnOnce(&InputSender) -> T + Send + 'static) -> io::Result<()> {
        let input_sender = self.input_sender.clone();
        thread::Builder::new().spawn(move || drop(job(&input_sender))).map(drop)
    }

    /// Runs `job` on a thread of its own, and wakes [`wait`](Self::wait) once its result can be had.
    pub fn later<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Receiver<T>> {
        let (sender, result) = mpsc::sync_channel(1);
        self.start(move |input_sender| sender.send(job()).is_ok() && input_sender.send(Input::Refresh))?;
        Ok(result)
    }

    /// Sleeps until there is an input, `feed` is readable, or `timeout` has passed.
    pub fn wait(&self, feed: Option<BorrowedFd<'_>>, timeout: Duration) {
        let sources = feed.into_iter().chain([self.wakeups.as_fd()]);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // Waking early, as for a signal, does no harm.
        let _ = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
        while (&self.wakeups).read(&mut [0; 512]).is_ok_and(|count| count > 0) {}
    }

    pub fn next_input(&self) -> Option<Input> {
        self.inputs.try_recv().ok()
    }

    /// Gives the terminal back to the shell, and returns when the process is continued.
    pub fn suspend(&self) -> io::Result<()> {
        let surface = give_back();
        emulate_default_handler(SIGTSTP)?;
        surface.map_or(Ok(()), take_terminal)
    }

    /// Ends as if the signal had not been caught, but with the terminal put back.
    pub fn die(&self, signal: i32) -> ! {
        die(signal)
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        give_back();
    }
}

/// A signal must end us even if the main thread is stuck, say on a full pipe, or has closed the console.
fn pass_on(signal: i32, input_sender: &InputSender) {
    const TIME_TO_TIDY: Duration = Duration::from_secs(1);
    let input = match signal {
        SIGINT => Input::Interrupt,
        SIGTSTP => Input::Suspend,
        SIGWINCH => Input::Refresh,
        _ => Input::Ending(signal),
    };
    let is_ending = matches!(input, Input::Ending(_));
    if !input_sender.send(input) {
        let _ = emulate_default_handler(signal);
    } else if is_ending {
        thread::sleep(TIME_TO_TIDY);
        die(signal);
    }
}

fn die(signal: i32) -> ! {
    give_back();
    let _ = emulate_default_handler(signal);
    std::process::exit(128 + signal)
}

fn read_keys(input_sender: &InputSender) {
    // A terminal that has hung up only stops being one, so look now and then.
    const LOOK: Duration = Duration::from_secs(1);
    let control = |key: &KeyEvent, c| key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char(c);
    loop {
        let input = match event::poll(LOOK).and_then(|is_ready| is_ready.then(event::read).transpose()) {
            Ok(Some(Event::Key(key))) if control(&key, 'c') => Input::Interrupt,
            Ok(Some(Event::Key(key))) if control(&key, 'z') => Input::Suspend,
            Ok(Some(Event::Key(key))) if control(&key, 'j') => Input::Key(KeyCode::Enter.into()),
            Ok(Some(Event::Key(key))) => Input::Key(key),
            Ok(Some(Event::Paste(text))) => Input::Paste(text),
            _ if io::stdin().is_terminal() => continue,
            _ => break,
        };
        if !input_sender.send(input) {
            return;
        }
    }
    input_sender.send(Input::Ending(SIGHUP));
}

fn read_lines(input_sender: &InputSender) {
    for line in io::stdin().lines() {
        match line {
            Ok(line) => {
                input_sender.send(Input::Paste(line)) && input_sender.send(Input::Key(KeyCode::Enter.into()))
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
            Err(_) => break,
        };
    }
    input_sender.send(Input::Key(KeyEvent::new(KeyCode::Char('d'), KeyModifiers::CONTROL)));
}

/// How much of the terminal is ours. With either, keys come one by one and pastes are marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surface {
    /// The bottom of the usual screen.
    Inline,
    /// A screen of our own.
    Whole,
}

/// Global, as the terminal is, so that a panic can put it back before its message is printed.
static TAKEN: Mutex<Option<Surface>> = Mutex::new(None);

fn take_terminal(surface: Surface) -> io::Result<()> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
    });
    give_back();
    enable_raw_mode()?;
    *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) = Some(surface);
    send(match surface {
        Surface::Inline => "\x1b[?2004h",
        Surface::Whole => "\x1b[?2004h\x1b[?1049h",
    })
}

/// Returns what was taken. A terminal that has gone needs no reset, so failures are passed over.
fn give_back() -> Option<Surface> {
    let surface = TAKEN.lock().unwrap_or_else(PoisonError::into_inner).take()?;
    let _ = disable_raw_mode();
    let _ = send(match surface {
        Surface::Inline => "\x1b[?2004l",
        Surface::Whole => "\x1b[?2004l\x1b[?1049l\x1b[?25h",
    });
    Some(surface)
}

/// Columns and rows, neither of them 0.
pub(super) fn size() -> (u16, u16) {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stderr())).ok();
    size.map(|size| (size.ws_col, size.ws_row)).filter(|size| size.0 > 0 && size.1 > 0).unwrap_or((80, 24))
}

pub(super) fn send(sequence: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(sequence.as_bytes())?;
    stdout.flush()
}
