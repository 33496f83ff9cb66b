//! Text that stays text in Markdown.

use super::{harmless, one_line};

pub fn inline(text: &str) -> String {
    let escape = |c: char| "\\`*_[]<>&#|~$!".contains(c).then_some('\\').into_iter().chain([c]);
    one_line(text, 200).chars().flat_map(escape).collect()
}

/// The fence is longer than any run of backticks in the text, so the text cannot close it.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", harmless(text).trim_end_matches('\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_markup() {
        assert_eq!(fenced("a\n````\n<b>\n"), "`````text\na\n````\n<b>\n`````");
        assert_eq!(inline("<i>\n[a](b)"), "\\<i\\> \\[a\\](b)");
    }
}
