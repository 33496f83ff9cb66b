//! Results go to standard output, everything else to standard error. Neither ever panics.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use serde::Serialize;

use super::{Screen, Tone, harmless};

/// Standard output could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output: {0}")]
pub struct OutputError(io::Error);

/// Prints text that is already fit to show, as it is. False if the reader has left, as `head` does.
pub fn write(text: impl AsRef<[u8]>) -> Result<bool, OutputError> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).map_err(OutputError),
    }
}

/// Prints text that is already fit to show, and a newline.
pub fn line(text: impl Display) -> Result<(), OutputError> {
    write(format!("{text}\n")).map(drop)
}

pub fn json(value: &impl Serialize) -> Result<(), OutputError> {
    line(serde_json::to_string_pretty(value).map_err(|error| OutputError(error.into()))?)
}

/// Prints what `fill` writes, which is already fit to show, as it comes. It ends early if the reader leaves.
pub fn stream(fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>) -> anyhow::Result<()> {
    match buffered(io::stdout().lock(), fill)? {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(OutputError(error).into()),
        _ => Ok(()),
    }
}

/// Has `fill` write to `target`. The inner error is a failure to write, and the outer any other.
pub fn buffered(
    target: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<io::Result<()>> {
    let mut target = BufWriter::with_capacity(64 << 10, target);
    match fill(&mut target) {
        Ok(()) => Ok(target.flush()),
        Err(error) => error.downcast().map(Err),
    }
}

/// As [`json`], without the whole text in memory.
pub fn json_to(out: &mut dyn Write, value: &impl Serialize) -> anyhow::Result<()> {
    match serde_json::to_writer_pretty(&mut *out, value) {
        Err(error) if error.is_io() => Err(io::Error::from(error))?,
        written => written?,
    }
    Ok(writeln!(out)?)
}

/// Prints an answer, with a closing newline: harmless at a terminal, and otherwise untouched.
pub fn answer(text: &str) -> Result<(), OutputError> {
    let text = if io::stdout().is_terminal() { harmless(text) } else { text.into() };
    if text.is_empty() || text.ends_with('\n') { write(&*text).map(drop) } else { line(text) }
}

/// Prints a path, byte for byte where a script reads it.
pub fn path(path: &Path) -> Result<(), OutputError> {
    if io::stdout().is_terminal() {
        return line(harmless(&path.to_string_lossy()));
    }
    write([path.as_os_str().as_encoded_bytes(), b"\n"].concat()).map(drop)
}

/// Tells the user something on standard error, made harmless.
pub fn note(text: impl Display) {
    to_stderr(&format!("{}\n", harmless(&text.to_string())));
}

static ERRORS_ARE_JSON: AtomicBool = AtomicBool::new(false);

pub fn set_json_errors(is_json: bool) {
    ERRORS_ARE_JSON.store(is_json, Ordering::Relaxed);
}

/// Under `--json`, tells why the verb will not exit with 0, as one line of JSON. Otherwise it returns false.
pub fn json_error(error: &str, hint: Option<&str>) -> bool {
    let is_json = ERRORS_ARE_JSON.load(Ordering::Relaxed);
    if is_json {
        to_stderr(&format!("{}\n", serde_json::json!({ "error": error, "hint": hint })));
    }
    is_json
}

/// Tells why the verb will not exit with 0, and what to do next.
pub fn error(tone: Tone, label: &str, text: &str, hint: Option<&str>) {
    if !json_error(text, hint) {
        labelled(tone, label, text);
        hint.into_iter().for_each(|hint| labelled(Tone::Busy, "hint:", hint));
    }
}

pub fn warning(text: impl Display) {
    labelled(Tone::Warning, "warning:", text);
}

pub fn labelled(tone: Tone, label: &str, text: impl Display) {
    to_stderr(&format!("{} {}\n", Screen::stderr().paint(tone, label), harmless(&text.to_string())));
}

/// A failure here has nowhere to be told, and must not change the outcome.
pub fn to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
