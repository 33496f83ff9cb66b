//! The line that a person types, with the keys that shells have.

use std::{collections::VecDeque, mem, ops::Range};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;

use super::{Footer, Line};
use crate::render::{Tone, exactly};

const REMEMBERED_LINES: usize = 100;
/// Only this many bytes on each side of the cursor are laid out, however much was pasted.
const IN_SIGHT: usize = 4096;

#[derive(Debug, Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    /// Newest first.
    history: VecDeque<String>,
    /// How far back in the history we are, and the text that was there before.
    recalled: Option<(usize, String)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Edited {
    Typing,
    Entered(String),
    /// Ctrl+D on an empty line.
    Closed,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Terminals send a pasted newline as a carriage return.
    pub fn paste(&mut self, text: &str) {
        self.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
    }

    pub fn press(&mut self, key: KeyEvent) -> Edited {
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Home, Left, Right, Tab, Up};
        const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
        const ALT: KeyModifiers = KeyModifiers::ALT;
        let (at, end) = (self.cursor, self.text.len());
        match (key.modifiers - KeyModifiers::SHIFT, key.code) {
            (ALT, Enter) => self.insert("\n"),
            (_, Enter) => return Edited::Entered(self.enter()),
            (CONTROL, Char('d')) if self.is_empty() => return Edited::Closed,
            (CONTROL | ALT, Left) | (ALT, Char('b')) => self.cursor = self.word_before(),
            (CONTROL | ALT, Right) | (ALT, Char('f')) => self.cursor = self.word_after(),
            (_, Left) | (CONTROL, Char('b')) => self.cursor = self.before(),
            (_, Right) | (CONTROL, Char('f')) => self.cursor = self.after(),
            (_, Home) | (CONTROL, Char('a')) => self.cursor = 0,
            (_, End) | (CONTROL, Char('e')) => self.cursor = end,
            (ALT, Backspace) | (CONTROL, Char('w')) => self.remove(self.word_before()..at),
            (_, Backspace) | (CONTROL, Char('h')) => self.remove(self.before()..at),
            (_, Delete) | (CONTROL, Char('d')) => self.remove(at..self.after()),
            (CONTROL, Char('u')) => self.remove(0..at),
            (CONTROL, Char('k')) => self.remove(at..end),
            (_, Up) | (CONTROL, Char('p')) => self.recall_older(),
            (_, Down) | (CONTROL, Char('n')) => self.recall_newer(),
            (_, Tab) => self.insert("\t"),
            (KeyModifiers::NONE, Char(c)) => self.insert(c.encode_utf8(&mut [0; 4])),
            _ => {}
        }
        Edited::Typing
    }

    /// The prompt and the text around the cursor, in at most so many columns and rows.
    pub fn layout(&self, prompt: &Line, (columns, most_rows): (usize, usize)) -> Footer {
        let start = self.text.ceil_char_boundary(self.cursor.saturating_sub(IN_SIGHT));
        let rows_until = |end: usize, mark: &str| -> Vec<Line> {
            let indent = Line::of(Tone::Plain, " ".repeat(prompt.width().min(columns / 2)));
            let starts = [prompt].into_iter().chain(std::iter::repeat(&indent));
            let text = exactly(&self.text[start..end]) + mark;
            let lines =
                text.split('\n').zip(starts).map(|(text, start)| start.clone().and(Tone::Plain, text));
            lines.flat_map(|line| line.wrap(columns)).collect()
        };
        // The cursor is where one more character would go.
        let ahead = rows_until(self.cursor, "_");
        let (row, column) = (ahead.len() - 1, ahead.last().map_or(0, |row| row.width().saturating_sub(1)));
        let mut rows = rows_until(self.text.floor_char_boundary(self.cursor + IN_SIGHT), "");
        rows.resize(rows.len().max(row + 1), Line::default());
        let first = (row + 1).saturating_sub(most_rows.max(1));
        let rows = rows.into_iter().skip(first).take(most_rows.max(1)).collect();
        Footer { rows, cursor: Some((row - first, column)) }
    }

    fn enter(&mut self) -> String {
        let text = mem::take(&mut self.text);
        (self.cursor, self.recalled) = (0, None);
        if !text.trim().is_empty() && self.history.front() != Some(&text) {
            self.history.truncate(REMEMBERED_LINES - 1);
            self.history.push_front(text.clone());
        }
        text
    }

    fn insert(&mut self, text: &str) {
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    fn remove(&mut self, range: Range<usize>) {
        self.cursor = range.start;
        self.text.drain(range);
    }

    fn before(&self) -> usize {
        self.cursor - self.text[..self.cursor].graphemes(true).next_back().map_or(0, str::len)
    }

    fn after(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn word_before(&self) -> usize {
        self.text[..self.cursor].trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len()
    }

    fn word_after(&self) -> usize {
        self.text.len()
            - self.text[self.cursor..].trim_start().trim_start_matches(|c: char| !c.is_whitespace()).len()
    }

    fn recall_older(&mut self) {
        let depth = self.recalled.as_ref().map_or(0, |(depth, _)| depth + 1);
        if let Some(line) = self.history.get(depth).cloned() {
            let shown = self.replace(line);
            self.recalled = Some((depth, self.recalled.take().map_or(shown, |(_, draft)| draft)));
        }
    }

    fn recall_newer(&mut self) {
        match self.recalled.take() {
            None => {}
            Some((0, draft)) => drop(self.replace(draft)),
            Some((depth, draft)) => {
                self.replace(self.history[depth - 1].clone());
                self.recalled = Some((depth - 1, draft));
            }
        }
    }

    fn replace(&mut self, text: String) -> String {
        self.cursor = text.len();
        mem::replace(&mut self.text, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn press(editor: &mut Editor, keys: &[KeyCode]) -> Edited {
        keys.iter().fold(Edited::Typing, |_, key| editor.press((*key).into()))
    }

    #[test]
    fn keys_move_over_and_delete_whole_characters() {
        let mut editor = Editor::default();
        editor.paste("ae\u{301}👩‍🔬z");
        let keys = [KeyCode::Left, KeyCode::Backspace, KeyCode::Left, KeyCode::Char('日'), KeyCode::Enter];
        assert_eq!(press(&mut editor, &keys), Edited::Entered("a日e\u{301}z".to_owned()));
    }

    #[test]
    fn a_draft_survives_a_look_at_earlier_lines() {
        let mut editor = Editor::default();
        press(&mut editor, &[KeyCode::Char('a'), KeyCode::Enter, KeyCode::Char('b'), KeyCode::Enter]);
        press(&mut editor, &[KeyCode::Char('c'), KeyCode::Up, KeyCode::Up, KeyCode::Up]);
        assert_eq!(editor.text, "a");
        press(&mut editor, &[KeyCode::Down, KeyCode::Down, KeyCode::Down]);
        assert_eq!(editor.text, "c");
    }

    #[test]
    fn the_cursor_stays_in_sight_on_any_screen() {
        let mut editor = Editor::default();
        editor.paste(&"日本\x1b語 and\tmore\r".repeat(2000));
        for room in [(2, 1), (3, 2), (10, 4), (79, 12)] {
            for _ in 0..20 {
                let Footer { rows, cursor } = editor.layout(&Line::of(Tone::Plain, "> "), room);
                let (row, column) = cursor.unwrap();
                assert!(row < rows.len() && rows.len() <= room.1 && column < room.0);
                assert!(rows.iter().all(|row| row.width() <= room.0));
                editor.press(KeyCode::Left.into());
            }
        }
    }
}
