//! A person's terminal: a pseudo-terminal, and a model of what its screen shows.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::process::Child;

use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::Invocation;
use crate::command::Capture;
use crate::process::Pid;
use crate::wait::poll;

/// Tall, so that nothing scrolls out of a test's sight.
const ROWS: u16 = 200;
const COLUMNS: u16 = 100;

/// A program at a terminal. Dropping it kills the program.
pub struct Terminal {
    child: Child,
    keyboard: File,
    output: Capture,
    /// Each change of size: how much had been written, then rows and columns.
    resizes: Vec<(usize, u16, u16)>,
}

impl Terminal {
    pub const CTRL_C: &str = "\x03";
    pub const CTRL_D: &str = "\x04";
    pub const BACKSPACE: &str = "\x7f";
    pub const ENTER: &str = "\r";

    pub(crate) fn start(call: Invocation) -> Self {
        let (pty, pts) = pty_process::blocking::open().expect("a pseudo-terminal");
        pty.resize(pty_process::Size::new(ROWS, COLUMNS)).expect("it takes a size");
        let keyboard = File::from(pty.as_fd().try_clone_to_owned().expect("a spare descriptor"));
        let child = pty_process::blocking::Command::new(&call.program)
            .args(&call.args)
            .env_clear()
            .env("TERM", "xterm-256color")
            .envs(&call.env)
            .current_dir(&call.dir)
            .spawn(pts)
            .expect("the program starts");
        Self { child, keyboard, output: Capture::of(pty), resizes: Vec::new() }
    }

    pub fn pid(&self) -> Pid {
        self.child.id()
    }

    pub fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).expect("the terminal is open");
    }

    pub fn type_line(&self, line: &str) {
        self.press(line);
        self.press(Self::ENTER);
    }

    pub fn paste(&self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.resizes.push((self.written().len(), rows, columns));
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.keyboard, size).expect("it takes a size");
    }

    /// What a person sees now.
    pub fn screen(&self) -> String {
        self.emulate().screen().contents()
    }

    /// All that the program wrote, escape sequences included.
    pub fn written(&self) -> String {
        self.output.text()
    }

    pub fn shows_colour(&self) -> bool {
        let terminal = self.emulate();
        (0..ROWS)
            .flat_map(|row| (0..COLUMNS).map(move |column| (row, column)))
            .filter_map(|(row, column)| terminal.screen().cell(row, column))
            .any(|cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2])
    }

    /// Whether a shell could use the terminal: it echoes, edits lines and shows its cursor.
    pub fn is_restored(&self) -> bool {
        let modes = tcgetattr(&self.keyboard).expect("a terminal").local_modes;
        let terminal = self.emulate();
        let screen = terminal.screen();
        modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
            && !(screen.hide_cursor() || screen.alternate_screen() || screen.bracketed_paste())
    }

    #[track_caller]
    pub fn until_shows(&self, part: &str) {
        self.until(&format!("the screen shows {part:?}"), |screen| screen.contains(part));
    }

    #[track_caller]
    pub fn until(&self, what: &str, condition: impl Fn(&str) -> bool) {
        let outcome = poll(|| {
            let ended = self.output.reader.is_finished();
            let holds = condition(&self.screen());
            (holds || ended).then_some(holds)
        });
        assert!(outcome == Some(true), "gave up waiting until {what}. The screen:\n{}", self.screen());
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) {
        let status = poll(|| self.child.try_wait().expect("it is our child"));
        let drained = status.and_then(|_| poll(|| self.output.reader.is_finished().then_some(())));
        assert_eq!(
            status.and_then(|status| status.code()),
            Some(code),
            "{status:?}. The screen:\n{}",
            self.screen()
        );
        assert!(drained.is_some(), "it left a process that holds the terminal");
    }

    /// The screen with its colours.
    pub fn emulate(&self) -> vt100::Parser {
        let mut terminal = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        let (written, mut shown) = (self.written().into_bytes(), 0);
        for &(length, rows, columns) in &self.resizes {
            terminal.process(&written[shown..length]);
            terminal.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
            shown = length;
        }
        terminal.process(&written[shown..]);
        terminal
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
