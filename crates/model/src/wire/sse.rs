//! Server-sent events, from bytes split anywhere.

use std::mem;

use basis_tasks_core::Fault;

use crate::limits::EVENT_BYTES;

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    event: Event,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
}

#[derive(Default)]
pub(super) struct Event {
    pub(super) is_error: bool,
    pub(super) data: Vec<u8>,
}

impl Events {
    /// Takes bytes from `input` until an event is whole, or none are left.
    pub(super) fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Fault> {
        while !input.is_empty() {
            if mem::take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
            }
            let end = input.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
            EVENT_BYTES.check(self.event.data.len() + self.line.len() + piece.len())?;
            self.line.extend_from_slice(piece);
            self.after_cr = rest.first() == Some(&b'\r');
            *input = rest.get(1..).unwrap_or_default();
            if end.is_some()
                && let Some(event) = self.end_line()
            {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The last event, if no blank line closed it. It may be cut short.
    pub(super) fn unfinished(&mut self) -> Option<Event> {
        self.end_line().or_else(|| self.end_line())
    }

    fn end_line(&mut self) -> Option<Event> {
        if self.line.is_empty() {
            return Some(mem::take(&mut self.event)).filter(|event| !event.data.trim_ascii().is_empty());
        }
        let mut halves = self.line.splitn(2, |byte| *byte == b':');
        match (halves.next().unwrap_or_default(), halves.next().unwrap_or_default()) {
            (b"event", name) => self.event.is_error = name.trim_ascii() == b"error",
            // Older builds of llama.cpp send an error under a field of that name.
            (field @ (b"data" | b"error"), value) => {
                self.event.is_error |= field == b"error";
                self.event.data.extend_from_slice(value);
                self.event.data.push(b'\n');
            }
            _ => {}
        }
        self.line.clear();
        None
    }
}
