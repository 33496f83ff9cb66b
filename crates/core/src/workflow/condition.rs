//! The conditions of `when`, `until` and `stop_when`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Source, StepName};

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Done,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Ended(StepName, Ending),
    /// Neither blank, `false` nor `0`.
    IsSet(Source),
    Equals(Source, String),
    Contains(Source, String),
    /// The last line, whatever its case and punctuation: a model's verdict.
    Says(Source, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Clause {
    negated: bool,
    test: Test,
}

/// Tests joined by `and`, which binds tighter, and `or`. Stored as its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    text: String,
    alternatives: Vec<Vec<Clause>>,
}

/// What a condition reads.
pub(super) trait Facts {
    fn ending(&self, step: &StepName) -> Option<Ending>;
    fn text(&self, source: &Source) -> String;
}

impl Condition {
    pub(super) fn holds(&self, facts: &impl Facts) -> bool {
        let passes = |test: &Test| match test {
            Test::Ended(step, ending) => facts.ending(step) == Some(*ending),
            Test::IsSet(source) => !matches!(facts.text(source).trim(), "" | "false" | "0"),
            Test::Equals(source, text) => facts.text(source).trim() == text,
            Test::Contains(source, text) => facts.text(source).contains(text),
            Test::Says(source, text) => {
                let said = facts.text(source);
                said.lines().rev().map(words).find(|line| !line.is_empty()) == Some(words(text))
            }
        };
        self.alternatives.iter().any(|all| all.iter().all(|clause| passes(&clause.test) != clause.negated))
    }

    fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.alternatives.iter().flatten()
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.clauses().filter_map(|clause| match &clause.test {
            Test::Ended(..) => None,
            Test::IsSet(source)
            | Test::Equals(source, _)
            | Test::Contains(source, _)
            | Test::Says(source, _) => Some(source),
        })
    }

    /// The steps whose ending it tests.
    pub(super) fn judged(&self) -> impl Iterator<Item = &StepName> {
        self.clauses().filter_map(|clause| match &clause.test {
            Test::Ended(step, _) => Some(step),
            _ => None,
        })
    }

    /// The steps of which it tests whether they succeeded.
    pub(super) fn tried(&self) -> impl Iterator<Item = &StepName> {
        self.clauses().filter_map(|clause| match &clause.test {
            Test::Ended(step, Ending::Done | Ending::Failed) => Some(step),
            _ => None,
        })
    }

    /// The steps whose failure it looks for.
    pub(super) fn expects_failure_of(&self) -> impl Iterator<Item = &StepName> {
        self.clauses().filter_map(|clause| match (&clause.test, clause.negated) {
            (Test::Ended(step, Ending::Failed), false) | (Test::Ended(step, Ending::Done), true) => {
                Some(step)
            }
            _ => None,
        })
    }
}

fn words(line: &str) -> Vec<String> {
    line.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Quoted(&'a str),
}

fn tokens(text: &str) -> Result<Vec<Token<'_>>, String> {
    let mut tokens = Vec::new();
    let mut rest = text.trim();
    while let Some(first) = rest.chars().next() {
        let (token, tail) = if matches!(first, '\'' | '"') {
            let (quoted, tail) = rest[1..].split_once(first).ok_or("a quote is never closed")?;
            (Token::Quoted(quoted), tail)
        } else {
            let (word, tail) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            (Token::Word(word), tail)
        };
        tokens.push(token);
        rest = tail.trim_start();
    }
    Ok(tokens)
}

const FORMS: &str = "write steps.NAME.done, steps.NAME.failed, steps.NAME.skipped, inputs.NAME, or \
                     steps.NAME.output with ==, !=, contains or says and a quoted text; join them with \
                     and, or and not";

fn clause(tokens: &[Token<'_>]) -> Result<Clause, String> {
    use Token::{Quoted, Word};
    let source = |path| Source::parse(path).map_err(|_| format!("`{path}` cannot be tested; {FORMS}"));
    let (negated, tokens) = match tokens {
        [Word("not"), rest @ ..] => (true, rest),
        all => (false, all),
    };
    let test = match *tokens {
        [Word(path)] => match path.split('.').collect::<Vec<_>>()[..] {
            ["steps", step, "done"] => Test::Ended(step.to_owned().try_into()?, Ending::Done),
            ["steps", step, "failed"] => Test::Ended(step.to_owned().try_into()?, Ending::Failed),
            ["steps", step, "skipped"] => Test::Ended(step.to_owned().try_into()?, Ending::Skipped),
            _ => Test::IsSet(source(path)?),
        },
        [Word(path), Word("=="), Quoted(text)] => Test::Equals(source(path)?, text.to_owned()),
        [Word(path), Word("!="), Quoted(text)] => {
            return Ok(Clause { negated: !negated, test: Test::Equals(source(path)?, text.to_owned()) });
        }
        [Word(path), Word("contains"), Quoted(text)] => Test::Contains(source(path)?, text.to_owned()),
        [Word(path), Word("says"), Quoted(text)] => Test::Says(source(path)?, text.to_owned()),
        _ => return Err(format!("this is not a condition; {FORMS}")),
    };
    Ok(Clause { negated, test })
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let alternatives = tokens(&text)?
            .split(|token| *token == Token::Word("or"))
            .map(|all| all.split(|token| *token == Token::Word("and")).map(clause).collect())
            .collect::<Result<_, _>>()?;
        Ok(Self { text, alternatives })
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.text
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}
