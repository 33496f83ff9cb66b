//! Colour, where there is a terminal and the user wants it.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal},
    os::fd::AsFd,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Warning,
    Bad,
}

/// What one of our output streams can show.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    /// A terminal whose lines can be redrawn.
    pub is_live: bool,
    /// `None` for a pipe or file.
    pub columns: Option<usize>,
    pub has_colour: bool,
}

impl Screen {
    pub fn stdout() -> Self {
        Self::of(io::stdout())
    }

    pub fn stderr() -> Self {
        Self::of(io::stderr())
    }

    fn of(stream: impl IsTerminal + AsFd) -> Self {
        let is_live = stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb");
        let size = rustix::termios::tcgetwinsize(&stream).ok();
        Self {
            is_live,
            columns: size.map(|size| if size.ws_col == 0 { 80 } else { size.ws_col.into() }),
            has_colour: is_live && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    pub fn paint(self, tone: Tone, text: impl Display) -> String {
        let code = match tone {
            _ if !self.has_colour => return text.to_string(),
            Tone::Plain => return text.to_string(),
            Tone::Strong => 1,
            Tone::Faint => 2,
            Tone::Bad => 31,
            Tone::Good => 32,
            Tone::Warning => 33,
            Tone::Busy => 36,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}
