//! Decides whether a call runs, waits for approval or is refused. The first row that matches decides:
//!
//! | | Rule | Decision |
//! |---|---|---|
//! | 1 | `deny` | refused |
//! | 2 | `ask_before` with a pattern, or a pattern of rows 1 and 2 that might match | asked about |
//! | 3 | `allow` | runs |
//! | 4 | `ask_before` with a bare tool name | asked about |
//! | 5 | none | runs |

mod inherit;
mod line;
mod pattern;
mod syntax;
#[cfg(test)]
mod tests;
mod words;
mod wrappers;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use line::{Command, Line};
use pattern::CommandPattern;
pub(crate) use pattern::PathPattern;
pub use pattern::{RealPaths, Rule};

use crate::{Digest, Policy, ToolSet, clip};

pub const MAX_LINE_BYTES: usize = 128 << 10;
/// Of substitutions, subshells, groups, wrappers and scripts in one another.
pub const MAX_DEPTH: usize = 24;

/// What rules see of a call.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Command(&'a str),
    File {
        written: &'a Path,
        real: &'a RealPaths,
    },
    /// The arguments of any other tool.
    Other(&'a str),
}

impl Target<'_> {
    /// The same for two calls if `approve --always` of one allows the other.
    pub fn digest(self, tool: &str) -> Digest {
        let text = match self {
            Self::Command(text) | Self::Other(text) => text.trim_matches([' ', '\n']).into(),
            Self::File { real, .. } => real.file.to_string_lossy(),
        };
        Digest::of([pattern::same_kind(tool), &text].join("\0"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Run,
    Ask(Cause),
    Deny(Cause),
}

/// Which rule held or refused which part of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// As a flag, such as `--deny shell(git push*)`.
    pub rule: String,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The rule names the tool.
    Tool,
    Matches(String),
    MayMatch(String),
    NotAllowed(String),
    Unreadable(Unreadable),
}

/// Why the commands of a line cannot all be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("is longer than {} KiB", MAX_LINE_BYTES >> 10)]
    TooLong,
    #[error("is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("takes too much work to parse")]
    TooComplex,
    #[error("cannot be parsed")]
    Syntax,
}

impl Cause {
    fn new(flag: &str, rule: Rule, finding: Finding) -> Self {
        Self { rule: format!("{flag} {rule}"), finding }
    }

    /// The command, redirection or path.
    pub fn part(&self) -> Option<&str> {
        match &self.finding {
            Finding::Matches(part) | Finding::MayMatch(part) | Finding::NotAllowed(part) => Some(part),
            Finding::Tool | Finding::Unreadable(_) => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rule, part) = (&self.rule, clip(self.part().unwrap_or_default(), 300));
        // On one line, so that no line of a command can pass for one of ours.
        let part = part.replace('\n', "\\n");
        match &self.finding {
            Finding::Tool => write!(f, "{rule} covers every call of the tool"),
            Finding::Matches(_) => write!(f, "`{part}` matches {rule}"),
            Finding::MayMatch(_) => {
                write!(f, "`{part}` might match {rule}, which only running it would tell")
            }
            Finding::NotAllowed(_) => write!(f, "no --allow covers `{part}`, so {rule} applies"),
            Finding::Unreadable(why) => write!(f, "the line {why}, so it is held by {rule}"),
        }
    }
}

const DENY: &str = "--deny";
const ASK: &str = "--ask-before";

impl Policy {
    pub fn judge(&self, tool: &str, target: Target) -> Decision {
        if let Some(rule) = bare(&self.deny, tool) {
            return Decision::Deny(Cause::new(DENY, rule, Finding::Tool));
        }
        let asks = bare(&self.ask_before, tool).filter(|_| !self.allow.has(tool));
        let by_name = asks.map_or(Decision::Run, |rule| Decision::Ask(Cause::new(ASK, rule, Finding::Tool)));
        let has = |set| patterns(set, tool).next().is_some();
        if !(has(&self.deny) || has(&self.ask_before) || asks.is_some() && has(&self.allow)) {
            return by_name;
        }
        let (restriction, not_allowed) = match target {
            Target::Command(text) => {
                let line = Line::read(text);
                (self.restrict_line(tool, &line), self.not_allowed_in(tool, &line))
            }
            Target::File { written, real } => {
                let is_allowed = globs(&self.allow, tool).any(|(_, glob)| glob.allows(real));
                let finding = Finding::NotAllowed(real.file.display().to_string());
                (self.restrict_file(tool, written, real), (!is_allowed).then_some(finding))
            }
            Target::Other(_) => return by_name,
        };
        match (restriction, asks, not_allowed) {
            (Some(decision), ..) => decision,
            (None, Some(_), Some(_)) if !has(&self.allow) => by_name,
            (None, Some(rule), Some(finding)) => Decision::Ask(Cause::new(ASK, rule, finding)),
            (None, ..) => Decision::Run,
        }
    }

    /// The folders that [`RealPaths`] must have for a call of this file tool. `None` if no path matters.
    pub fn folders_to_resolve(&self, tool: &str) -> Option<Vec<PathBuf>> {
        let sets = [&self.deny, &self.ask_before, &self.allow];
        let bases: Vec<_> =
            sets.into_iter().flat_map(|set| globs(set, tool)).map(|(_, it)| it.base).collect();
        (!bases.is_empty() || self.ask_before.has(tool)).then(|| [vec![".".into()], bases].concat())
    }

    /// Rows 1 and 2 for a command line.
    fn restrict_line(&self, tool: &str, line: &Line) -> Option<Decision> {
        let find =
            |flag, set, test: fn(&Command, &CommandPattern) -> bool, finding: fn(String) -> Finding| {
                patterns(set, tool).find_map(|(rule, pattern)| {
                    let pattern = CommandPattern::new(pattern).ok()?.in_any_folder();
                    let command = line.commands.iter().find(|command| test(command, &pattern))?;
                    Some(Cause::new(flag, rule, finding(command.text.clone())))
                })
            };
        if let Some(cause) = find(DENY, &self.deny, Command::matches, Finding::Matches) {
            return Some(Decision::Deny(cause));
        }
        let unreadable = |flag, set| {
            let (rule, _) = patterns(set, tool).next()?;
            Some(Cause::new(flag, rule, Finding::Unreadable(line.unreadable?)))
        };
        find(ASK, &self.ask_before, Command::matches, Finding::Matches)
            .or_else(|| unreadable(DENY, &self.deny))
            .or_else(|| unreadable(ASK, &self.ask_before))
            .or_else(|| find(DENY, &self.deny, Command::may_match, Finding::MayMatch))
            .or_else(|| find(ASK, &self.ask_before, Command::may_match, Finding::MayMatch))
            .map(Decision::Ask)
    }

    /// The first part of a line that row 3 does not cover.
    fn not_allowed_in(&self, tool: &str, line: &Line) -> Option<Finding> {
        if let Some(why) = line.unreadable {
            return Some(Finding::Unreadable(why));
        }
        let allowed: Vec<_> = patterns(&self.allow, tool)
            .filter_map(|(_, pattern)| CommandPattern::new(pattern).ok())
            .collect();
        let is_allowed = |command: &&Command| {
            // In `'git x'/../rm` and `X='a git' rm`, the space ends no word.
            !command.words.first().is_some_and(|program| program.contains(' '))
                && allowed.iter().any(|pattern| pattern.matches(&command.words))
        };
        let stray = line.commands.iter().filter(|command| command.is_top_level).find(|it| !is_allowed(it));
        let part = stray.map(|command| &command.text).or(line.redirection.as_ref());
        part.cloned().map(Finding::NotAllowed).or(line.commands.is_empty().then_some(Finding::Tool))
    }

    /// Rows 1 and 2 for a path.
    fn restrict_file(&self, tool: &str, written: &Path, real: &RealPaths) -> Option<Decision> {
        let find = |flag, set| {
            let (rule, _) = globs(set, tool).find(|(_, glob)| glob.restricts(written, real))?;
            Some(Cause::new(flag, rule, Finding::Matches(real.file.display().to_string())))
        };
        find(DENY, &self.deny).map(Decision::Deny).or_else(|| find(ASK, &self.ask_before).map(Decision::Ask))
    }
}

impl Command {
    fn matches(&self, pattern: &CommandPattern) -> bool {
        pattern.matches(&self.words)
            || self.runs.iter().any(|words| pattern.matches(words) || pattern.matches(&by_name(words)))
    }

    /// A program of unknown name may be a wrapper, and so run anything.
    fn may_match(&self, pattern: &CommandPattern) -> bool {
        let mut runs = self.runs.iter().map(|words| by_name(words));
        runs.any(|words| words[0].contains(words::UNKNOWN) || pattern.may_match(&words))
    }
}

fn by_name(words: &[String]) -> Vec<&str> {
    let program = words.iter().take(1).map(|program| wrappers::base_name(program));
    program.chain(words.iter().skip(1).map(String::as_str)).collect()
}

fn bare<'a>(set: &'a ToolSet, tool: &str) -> Option<Rule<'a>> {
    let names = |name| name == ToolSet::ALL || crate::mcp::covers(name, tool);
    set.rules().find(|rule| rule.pattern.is_none() && names(rule.tool))
}

fn patterns<'a>(set: &'a ToolSet, tool: &'a str) -> impl Iterator<Item = (Rule<'a>, &'a str)> {
    set.rules().filter_map(move |rule| Some((rule, rule.pattern_for(tool)?)))
}

/// Patterns were checked when the task got them.
fn globs<'a>(set: &'a ToolSet, tool: &'a str) -> impl Iterator<Item = (Rule<'a>, PathPattern)> {
    patterns(set, tool).filter_map(|(rule, pattern)| Some((rule, PathPattern::new(pattern).ok()?)))
}
