//! Shortening text, making it safe to show, and writing a conversation out for another model to read.

use std::{borrow::Cow, fmt::Write, sync::Arc};

use crate::{Entry, Part};

/// At most about `limit` bytes, from the start and the end.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    format!("{head} […{} bytes left out…] {tail}", text.len() - head.len() - tail.len()).into()
}

/// Whether a terminal would act on the character, or it could hide or reorder what is around it.
fn is_harmful(c: char) -> bool {
    let is_unseen = matches!(
        c,
        '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}'
    );
    is_unseen || (c.is_control() && c != '\n' && c != '\t')
}

/// Spells out each control character but newline and tab, so that nothing is hidden and nothing acts.
pub fn exactly(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let _ = match c {
            _ if !is_harmful(c) => shown.write_char(c),
            '\r' => shown.write_str("\\r"),
            _ if c.is_ascii() => write!(shown, "\\x{:02x}", u32::from(c)),
            _ => write!(shown, "{}", c.escape_unicode()),
        };
    }
    shown.into()
}

/// The entries as plain text of about `limit` bytes. Long items give way first.
pub(crate) fn transcript(entries: &[Arc<Entry>], limit: usize) -> String {
    let mut items: Vec<(Cow<'_, str>, &str)> = Vec::new();
    for entry in entries {
        match &**entry {
            Entry::User(text) => items.push(("User".into(), text)),
            Entry::ToolResult { text, .. } => items.push(("Result".into(), text)),
            Entry::Assistant(parts) => items.extend(parts.iter().filter_map(|part| match part {
                Part::Text { text, .. } => Some(("Assistant".into(), text.as_str())),
                Part::Call(call) => Some((format!("Call of {}", call.name).into(), call.arguments.as_str())),
                Part::Opaque(_) => None,
            })),
        }
    }
    let share = fair_share(items.iter().map(|(_, text)| text.len()).collect(), limit).max(120);
    let lines: Vec<_> = items.iter().map(|(label, text)| format!("{label}: {}", clip(text, share))).collect();
    clip(&lines.join("\n"), limit + limit / 4).into_owned()
}

/// The largest size at which `sizes`, each cut to it, add up to no more than `total`.
fn fair_share(mut sizes: Vec<usize>, mut total: usize) -> usize {
    sizes.sort_unstable();
    for (taken, size) in sizes.iter().enumerate() {
        let share = total / (sizes.len() - taken);
        if *size > share {
            return share;
        }
        total -= size;
    }
    usize::MAX
}

impl Entry {
    /// The bytes that a model reads of it.
    pub fn size(&self) -> usize {
        let of_part = |part: &Part| match part {
            Part::Text { text, .. } => text.len(),
            Part::Call(call) => call.name.len() + call.arguments.len(),
            Part::Opaque(_) => 0,
        };
        match self {
            Self::User(text) => text.len(),
            Self::ToolResult { text, attachments, .. } => {
                text.len() + attachments.iter().map(crate::Attachment::size).sum::<usize>()
            }
            Self::Assistant(parts) => parts.iter().map(of_part).sum(),
        }
    }
}

pub(crate) fn size_of_all(entries: &[Arc<Entry>]) -> usize {
    entries.iter().map(|entry| entry.size()).sum()
}

/// `1 task`, `2 tasks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
