//! Text from models, commands and messages, made fit to show.

use std::{borrow::Cow, fmt::Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a terminal would act on the character, or let it hide or reorder what is around it.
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

/// Like [`exactly`], but CRLF is just the end of a line.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if text.contains("\r\n") {
        exactly(&text.replace("\r\n", "\n")).into_owned().into()
    } else {
        exactly(text)
    }
}

/// The start of `text` on one line of at most `columns`, with `…` where it was cut.
pub fn one_line(text: &str, columns: usize) -> String {
    // Bounds the work for a huge text, with room for marks that take no column.
    let start = &text[..text.floor_char_boundary(columns.saturating_mul(16).saturating_add(256))];
    let line = exactly(&start.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    if line.width() <= columns && start.len() == text.len() {
        return line;
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= columns
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

/// Each line of `text` after `margin`.
pub fn indented(text: &str, margin: &str) -> String {
    text.split('\n').map(|line| format!("{margin}{line}")).collect::<Vec<_>>().join("\n")
}

/// `text` as one word of a shell command that we suggest.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:@+,".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

/// `1 task`, `2 tasks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `950`, `12.3k`, `4.0M`.
pub fn short_number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// `[###-------]`.
pub fn bar(done: usize, total: usize) -> String {
    const CELLS: usize = 10;
    let filled = (done.min(total) * CELLS).checked_div(total).unwrap_or(0);
    format!("[{}{}]", "#".repeat(filled), "-".repeat(CELLS - filled))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_can_act_on_a_terminal_or_hide_another() {
        assert_eq!(exactly("a\x1b[2J\u{9b}\r\u{202e}\tb\n"), "a\\x1b[2J\\u{9b}\\r\\u{202e}\tb\n");
        assert_eq!(harmless("a\r\nb\r"), "a\nb\\r");
    }

    #[test]
    fn a_line_is_cut_by_columns() {
        assert_eq!(one_line(" a\n b ", 3), "a b");
        assert_eq!(one_line("日本語です", 6), "日本…");
        assert_eq!(one_line(&"x".repeat(100_000), 4), "xxx…");
    }

    #[test]
    fn a_suggested_word_is_safe_to_paste() {
        assert_eq!(shell_word("/tmp/a-b"), "/tmp/a-b");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
