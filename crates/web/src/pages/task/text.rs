//! Text from models, commands and files as HTML: rendered as Markdown, or folded.

use std::{borrow::Cow, fmt};

use askama::{
    Template,
    filters::{Html, HtmlSafe, escape},
};
use basis_tasks_core::{clip, exactly};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use crate::pages::counted;

/// Of one text in the conversation. `logs --json` has all of it.
pub(super) const MAX_TEXT_BYTES: usize = 64 << 10;
/// A longer line counts as several, so that one line cannot fill the screen.
const LINE_BYTES: usize = 160;
/// Folding fewer lines saves no room.
const MIN_FOLDED_LINES: usize = 3;

/// Within the limit, and with its control characters spelled out.
pub(super) fn readable(text: &str) -> String {
    exactly(&clip(text, MAX_TEXT_BYTES).replace("\r\n", "\n")).into_owned()
}

/// Markdown as HTML that holds no markup of the author's, loads nothing, and links only to the web.
pub(super) struct Markdown(String);

impl HtmlSafe for Markdown {}

impl fmt::Display for Markdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Markdown {
    pub fn new(text: &str) -> Self {
        let text = readable(text);
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
        // For each open link or image, whether it became an anchor.
        let mut links = Vec::new();
        let events = Parser::new_ext(&text, options).filter_map(|event| {
            Some(match event {
                Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
                Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
                    Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
                }
                Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
                Event::Start(
                    Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. },
                ) => {
                    let anchor = anchor(link_type, &dest_url).filter(|_| !links.contains(&true));
                    links.push(anchor.is_some());
                    Event::InlineHtml(anchor?.into())
                }
                Event::End(TagEnd::Link | TagEnd::Image) => {
                    links.pop()?.then(|| Event::InlineHtml("</a>".into()))?
                }
                // An alignment would be written as a `style`, which the content security policy refuses.
                Event::Start(Tag::Table(columns)) => {
                    Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
                }
                Event::Start(Tag::Heading { level, .. }) => Event::Start(Tag::Heading {
                    level: demoted(level),
                    id: None,
                    classes: vec![],
                    attrs: vec![],
                }),
                Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(demoted(level))),
                other => other,
            })
        });
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, events);
        Self(html)
    }
}

/// Below the page's own headings.
fn demoted(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

/// The opening tag. Its title shows where it leads, whatever its text claims.
fn anchor(link_type: LinkType, url: &str) -> Option<String> {
    let url = if link_type == LinkType::Email { format!("mailto:{url}").into() } else { Cow::from(url) };
    let has_scheme =
        |scheme: &&str| url.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    ["https://", "http://", "mailto:"].into_iter().find(has_scheme)?;
    let Ok(url) = escape(&*url, Html);
    Some(format!(r#"<a href="{url}" title="{url}" target="_blank" rel="noreferrer">"#))
}

/// Plain text whose middle opens on request.
#[derive(Default, Template)]
#[template(path = "task/folded.html")]
pub(super) struct Folded {
    head: String,
    middle: String,
    tail: String,
}

impl HtmlSafe for Folded {}

impl Folded {
    /// Keeps about so many lines of the start and the end in sight.
    pub fn new(text: &str, head_lines: usize, tail_lines: usize) -> Self {
        let text = readable(text.trim_end());
        let starts = line_starts(&text);
        if starts.len() < head_lines + MIN_FOLDED_LINES + tail_lines {
            return Self { head: text, ..Self::default() };
        }
        let (from, to) = (starts[head_lines], *starts.get(starts.len() - tail_lines).unwrap_or(&text.len()));
        Self { head: text[..from].to_owned(), middle: text[from..to].to_owned(), tail: text[to..].to_owned() }
    }

    /// What a command printed. Each state of a progress bar, which ends in a bare CR, gets a line.
    pub fn output(text: &str) -> Self {
        Self::new(&without_colours(text).replace("\r\n", "\n").replace('\r', "\n"), 3, 5)
    }

    /// Unfolded and uncut.
    pub fn whole(text: &str) -> Self {
        Self { head: exactly(text).into_owned(), ..Self::default() }
    }

    fn summary(&self) -> String {
        counted(self.middle.lines().count(), if self.head.is_empty() { "line" } else { "more line" })
    }
}

/// Without the codes that set a terminal's colour, which only clutter. Any other escape stays, to be spelled out.
fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(rest) => plain.push_str(rest),
            None => plain.extend(["\x1b[", part]),
        }
    }
    plain
}

fn line_starts(text: &str) -> Vec<usize> {
    let (mut starts, mut at) = (Vec::new(), 0);
    while at < text.len() {
        starts.push(at);
        let line = &text[at..text.ceil_char_boundary(at + LINE_BYTES)];
        at += line.find('\n').map_or(line.len(), |end| end + 1);
    }
    starts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn html(markdown: &str) -> String {
        Markdown::new(markdown).to_string().trim().to_owned()
    }

    #[test]
    fn markup_and_links_that_could_act_stay_text() {
        for (markdown, expected) in [
            ("<script>go()</script>", "<pre><code>&lt;script&gt;go()&lt;/script&gt;</code></pre>"),
            ("a <img src=x onerror=go()>", "<p>a &lt;img src=x onerror=go()&gt;</p>"),
            ("[a](javascript:go())", "<p>a</p>"),
            ("[a](JaVa&#x09;script:go())", "<p>a</p>"),
            ("[a][b]\n\n[b]: data:text/html,x", "<p>a</p>"),
            ("<vbscript:go>", "<p>vbscript:go</p>"),
            ("[a](//example.com) [b](/?token=x)", "<p>a b</p>"),
            ("![a](x.png)", "<p>a</p>"),
            ("```x\" onclick=\"go()\nb\n```", "<pre><code>b\n</code></pre>"),
            ("# a \u{202e}b", "<h3>a \\u{202e}b</h3>"),
        ] {
            assert_eq!(html(markdown), expected, "{markdown}");
        }
        assert!(!html("|a|\n|-:|\n|b|").contains("style"));
    }

    #[test]
    fn a_link_or_an_image_on_the_web_becomes_one_anchor() {
        let link = |url: &str| {
            format!(r#"<p><a href="{url}" title="{url}" target="_blank" rel="noreferrer">a</a></p>"#)
        };

        assert_eq!(html("![a](https://example.com/x.png)"), link("https://example.com/x.png"));
        assert_eq!(html("[![a](https://example.com/x.png)](http://example.com)"), link("http://example.com"));
        assert_eq!(html("[a](<https://example.com/\" x>)"), link("https://example.com/&#34; x"));
    }

    #[test]
    fn folding_loses_nothing_and_leaves_little_in_sight() {
        for text in ["line\n".repeat(500), "é".repeat(9000)] {
            let Folded { head, middle, tail } = Folded::output(&text);

            assert!(!head.is_empty() && !tail.is_empty() && head.len() + tail.len() <= 8 * LINE_BYTES);
            assert_eq!(head + &middle + &tail, text.trim_end());
        }
    }

    #[test]
    fn output_loses_its_colours_and_hides_nothing() {
        assert_eq!(Folded::output("1%\r2%\r\n\x1b[1;32mdone\x1b[m\x1b[2K\n").head, "1%\n2%\ndone\\x1b[2K");
    }
}
