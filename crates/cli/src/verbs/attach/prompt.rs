//! The line at the bottom: a message, or the word on a call that waits.

use basis_tasks_runtime::{Pending, Status, TaskState};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::{
    render::Tone,
    view::{Deed, Edited, Editor, Footer, Line},
};

#[derive(Default)]
pub struct Prompt {
    editor: Editor,
    /// What waited when the line was begun. A half-typed message must not settle a call that comes up meanwhile.
    pending: Option<Pending>,
}

pub enum Typed {
    Nothing,
    Deed(Deed),
    Detach,
}

impl Prompt {
    pub fn paste(&mut self, text: &str) {
        self.editor.paste(text);
    }

    pub fn press(&mut self, key: KeyEvent) -> Typed {
        if key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('r') {
            return Typed::Deed(Deed::Resume);
        }
        match self.editor.press(key) {
            Edited::Entered(line) if !line.trim().is_empty() => {
                Typed::Deed(Deed::of_line(line, self.pending.take()))
            }
            Edited::Closed => Typed::Detach,
            _ => Typed::Nothing,
        }
    }

    pub fn layout(&mut self, status: &Status, room: (usize, usize)) -> Footer {
        if self.editor.is_empty() {
            self.pending.clone_from(&status.pending);
        }
        let is_unattended =
            status.state.is_working() && status.places.pid.or(status.places.supervisor_pid).is_none();
        let (tone, label, hint) = match &self.pending {
            Some(pending) if pending.question.is_some() => (Tone::Warning, "answer> ", "type your answer"),
            Some(_) => (Tone::Warning, "approve? ", "y, or n and a reason, then Enter"),
            None if is_unattended => (Tone::Busy, "> ", "no supervisor runs; Ctrl+R starts one"),
            None if matches!(status.state, TaskState::Paused | TaskState::Blocked) => {
                (Tone::Busy, "> ", "Ctrl+R resumes")
            }
            None => (Tone::Busy, "> ", "type a message · Ctrl+C pauses"),
        };
        let mut footer = self.editor.layout(&Line::of(tone, label), room);
        if let (true, Some(row)) = (self.editor.is_empty(), footer.rows.last_mut()) {
            *row = row.clone().and(Tone::Faint, format!("{hint} · Ctrl+D detaches")).cut(room.0);
        }
        footer
    }
}
