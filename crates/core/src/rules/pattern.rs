//! Rules as users write them, and what their patterns match.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    words::{UNKNOWN, ends_word},
    wrappers::base_name,
};
use crate::{BUILTIN_TOOLS, RuleTarget, ToolSet};

const MAX_PATTERN_BYTES: usize = 1000;

/// `TOOL` or `TOOL(PATTERN)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    pub tool: &'a str,
    pub pattern: Option<&'a str>,
}

impl<'a> Rule<'a> {
    pub fn of(text: &'a str) -> Self {
        match text.trim().strip_suffix(')').and_then(|text| text.split_once('(')) {
            Some((tool, pattern)) => Self { tool: tool.trim(), pattern: Some(pattern.trim()) },
            None => Self { tool: text.trim(), pattern: None },
        }
    }

    /// The rules of a list. A comma in a pattern separates nothing.
    pub fn list(text: &'a str) -> impl Iterator<Item = Self> {
        let mut depth = 0_usize;
        let rules = text.split(move |c| {
            depth = depth.saturating_add_signed(isize::from(c == '(') - isize::from(c == ')'));
            c == ',' && depth == 0
        });
        rules.map(Self::of)
    }

    /// Refuses a pattern that could never match as its writer meant.
    pub fn check(self) -> Result<(), String> {
        let problem = match self.pattern {
            None if self.tool.contains(['(', ')']) => "a parenthesis is missing or out of place".to_owned(),
            None => return Ok(()),
            Some("") => "the pattern is empty".to_owned(),
            Some(pattern) if pattern.len() > MAX_PATTERN_BYTES => {
                format!("the pattern is longer than {MAX_PATTERN_BYTES} bytes")
            }
            Some(pattern) if pattern.contains(char::is_control) => {
                "the pattern holds a control character".to_owned()
            }
            Some(pattern) => {
                let checked = match target_of(self.tool) {
                    RuleTarget::Command => CommandPattern::new(pattern).map(drop),
                    RuleTarget::ReadPath | RuleTarget::WritePath => PathPattern::new(pattern).map(drop),
                    RuleTarget::NameOnly => Err("only shell and the file tools take a pattern".to_owned()),
                };
                let Err(problem) = checked else { return Ok(()) };
                problem
            }
        };
        let rule = crate::clip(&self.to_string(), 200).into_owned();
        Err(format!(
            "{rule:?} is not a rule: {problem}; write one like 'shell(git push*)' or 'write_file(tests/**)'"
        ))
    }

    pub(super) fn is_about_files(self) -> bool {
        matches!(target_of(self.tool), RuleTarget::ReadPath | RuleTarget::WritePath)
    }

    /// Its pattern, if it has one for calls of `tool`.
    pub(super) fn pattern_for(self, tool: &str) -> Option<&'a str> {
        self.pattern.filter(|_| same_kind(self.tool) == same_kind(tool))
    }
}

/// Writing and editing are one thing to a rule about paths.
pub(super) fn same_kind(tool: &str) -> &str {
    if target_of(tool) == RuleTarget::WritePath { "write_file" } else { tool }
}

fn target_of(tool: &str) -> RuleTarget {
    BUILTIN_TOOLS.iter().find(|it| it.name == tool).map_or(RuleTarget::NameOnly, |it| it.rule_target)
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pattern {
            Some(pattern) => write!(f, "{}({pattern})", self.tool),
            None => f.write_str(self.tool),
        }
    }
}

impl ToolSet {
    pub fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        self.0.iter().map(|text| Rule::of(text))
    }

    pub fn has_patterns(&self) -> bool {
        self.rules().any(|rule| rule.pattern.is_some())
    }
}

/// Words with one space between them, and `*` for any text.
#[derive(Clone)]
pub(super) struct CommandPattern(Vec<char>);

impl CommandPattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let (mut text, mut quote, mut chars) = (Vec::new(), None, pattern.chars());
        while let Some(c) = chars.next() {
            match (c, quote) {
                (_, Some(open)) if c == open => quote = None,
                ('$' | '`', None | Some('"')) => {
                    return Err(format!("nothing is expanded in a pattern, so put * for the {c} part"));
                }
                ('\\', None | Some('"')) => text.extend(chars.next()),
                ('\'' | '"', None) => quote = Some(c),
                (' ', None) if text.last() == Some(&' ') => {}
                (_, None) if c != ' ' && ends_word(c) => {
                    return Err(format!("a pattern is one command, so it cannot hold {c} outside quotes"));
                }
                _ => text.push(c),
            }
        }
        if quote.is_some() { Err("a quote is not closed".into()) } else { Ok(Self(text)) }
    }

    /// The same for the program in any folder, unless the pattern is about the folder.
    pub fn in_any_folder(&self) -> Self {
        let program: String = self.0.iter().take_while(|c| **c != ' ').collect();
        let name = base_name(&program);
        let is_about_folder = name.starts_with('*') || program.starts_with('*');
        let folder = if is_about_folder { 0 } else { program.chars().count() - name.chars().count() };
        Self(self.0[folder..].to_vec())
    }

    /// Whether it matches, whatever the unknown text is.
    pub fn matches(&self, words: &[impl AsRef<str>]) -> bool {
        self.run(words, false)
    }

    /// Whether it matches for some value of the unknown text.
    pub fn may_match(&self, words: &[impl AsRef<str>]) -> bool {
        self.run(words, true)
    }

    /// Whether it matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let text: String = other.0.iter().map(|c| if *c == '*' { UNKNOWN } else { *c }).collect();
        self.matches(&[text])
    }

    /// Follows all the places in the pattern that the text so far can reach, so it never backtracks.
    fn run(&self, words: &[impl AsRef<str>], may_guess: bool) -> bool {
        let mut places = vec![false; self.0.len() + 1];
        places[0] = true;
        self.pass_stars(&mut places);
        for (index, word) in words.iter().map(AsRef::as_ref).enumerate() {
            // An expansion may give no word at all.
            let without = (may_guess && word.chars().eq([UNKNOWN])).then(|| places.clone());
            for c in (index > 0).then_some(' ').into_iter().chain(word.chars()) {
                match places.iter().position(|is_reached| *is_reached) {
                    None => break,
                    Some(first) if c == UNKNOWN && may_guess => places[first..].fill(true),
                    Some(_) => self.step(&mut places, c),
                }
            }
            places.iter_mut().zip(without.into_iter().flatten()).for_each(|(place, was)| *place |= was);
        }
        // `make *` also matches `make` alone.
        places[self.0.len()] || self.0.strip_suffix(&[' ', '*']).is_some_and(|start| places[start.len()])
    }

    fn step(&self, places: &mut [bool], c: char) {
        for at in (0..places.len()).rev() {
            let stays = places[at] && self.0.get(at) == Some(&'*');
            places[at] = stays || at > 0 && places[at - 1] && self.0[at - 1] == c;
        }
        self.pass_stars(places);
    }

    fn pass_stars(&self, places: &mut [bool]) {
        for (at, c) in self.0.iter().enumerate() {
            places[at + 1] |= places[at] && *c == '*';
        }
    }
}

/// A call's path, and the folders that its rules start from, with `~`, links and `..` resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RealPaths {
    pub file: PathBuf,
    /// By the folder as the rule has it. The working directory is `.`.
    pub folders: BTreeMap<PathBuf, PathBuf>,
}

pub(crate) struct PathPattern {
    /// The start, up to the first wildcard.
    pub base: PathBuf,
    /// Without one, the pattern is the base and all under it.
    pub glob: Option<glob::Pattern>,
}

impl PathPattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.contains('{') {
            return Err("a glob has no braces, so write a rule for each choice".into());
        }
        if pattern.starts_with('$') || pattern.starts_with('~') && !Path::new(pattern).starts_with("~") {
            return Err("only ~/ is expanded in a pattern".into());
        }
        let Some(wildcard) = pattern.find(['*', '?', '[']) else {
            return Ok(Self { base: pattern.into(), glob: None });
        };
        let (base, glob) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |at| at + 1));
        if glob.split('/').any(|part| part == ".." || part == ".") {
            return Err("no . or .. can follow a wildcard".into());
        }
        let glob = if glob.ends_with('/') { format!("{glob}**") } else { glob.to_owned() };
        let glob = glob::Pattern::new(&glob).map_err(|error| error.msg.to_owned())?;
        Ok(Self { base: if base.is_empty() { "." } else { base }.into(), glob: Some(glob) })
    }

    pub fn is_relative(&self) -> bool {
        self.base.is_relative() && !self.base.starts_with("~")
    }

    /// For denying and asking: the call's path as it is written counts, and so does its real one.
    pub fn restricts(&self, written: &Path, real: &RealPaths) -> bool {
        let written = real.in_workdir(written);
        [real.folders.get(&self.base), Some(&real.in_workdir(&self.base))]
            .into_iter()
            .flatten()
            .any(|base| self.matches(base, &real.file) || self.matches(base, &written))
    }

    /// A link in the working directory does not extend what is allowed.
    pub fn allows(&self, real: &RealPaths) -> bool {
        let base = if self.is_relative() {
            Some(&real.in_workdir(&self.base))
        } else {
            real.folders.get(&self.base)
        };
        base.is_some_and(|base| self.matches(base, &real.file))
    }

    /// Whether it matches all that `other` does. It may say no where that is hard to tell.
    pub fn covers(&self, other: &Self) -> bool {
        let is_all = self.glob.as_ref().is_none_or(|glob| glob.as_str() == "**");
        let [own, theirs] = [self, other].map(|it| Path::new(".").join(&it.base));
        let is_inside = theirs
            .strip_prefix(own)
            .is_ok_and(|rest| !rest.components().any(|it| it == Component::ParentDir));
        is_all && is_inside && self.is_relative() == other.is_relative()
    }

    pub fn matches(&self, base: &Path, file: &Path) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        file.strip_prefix(base).is_ok_and(|rest| {
            self.glob.as_ref().is_none_or(|glob| glob.matches_with(&rest.to_string_lossy(), options))
        })
    }
}

impl RealPaths {
    /// `path` from the working directory, with `..` taken as text.
    fn in_workdir(&self, path: &Path) -> PathBuf {
        let mut whole = self.folders.get(Path::new(".")).cloned().unwrap_or_default();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = whole.pop(),
                Component::CurDir => {}
                _ => whole.push(part),
            }
        }
        whole
    }
}
