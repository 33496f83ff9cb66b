//! TOML values that remember where they stand in the file.

use std::ops::Range;

use serde_json::Value;
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use crate::suggest;

pub struct Fault {
    pub span: Option<Range<usize>>,
    pub message: String,
}

impl Fault {
    pub fn nowhere(message: impl Into<String>) -> Self {
        Self { span: None, message: message.into() }
    }
}

/// The end of a message about an unknown word: the nearest known one, or else the choice.
pub fn hint<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const SHOWN: usize = 50;
    if let Some(nearest) = suggest(word, known.clone()) {
        return format!("did you mean `{nearest}`?");
    }
    match known.take(SHOWN).collect::<Vec<_>>().join(", ") {
        choice if choice.is_empty() => "there are none".to_owned(),
        choice => format!("choose from {choice}"),
    }
}

/// A key with its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    file: &'a str,
    key: &'a Spanned<DeString<'a>>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub fn key(self) -> &'a str {
        self.key.get_ref()
    }

    pub fn start(self) -> usize {
        self.key.span().start
    }

    pub fn fault(self, message: impl Into<String>) -> Fault {
        Fault { span: Some(self.key.span()), message: message.into() }
    }

    /// A fault on the line of the value where `word` stands, for values of many lines.
    pub fn fault_at(self, word: &str, message: impl Into<String>) -> Fault {
        let span = self.value.span();
        let written = self.file.get(span.clone()).unwrap_or_default();
        let goes_on = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
        let stands_alone = |at: &usize| {
            !written[..*at].ends_with(goes_on) && !written[at + word.len()..].starts_with(goes_on)
        };
        let found = written.match_indices(word).map(|(at, _)| at).find(stands_alone).or(written.find(word));
        Fault { span: Some(span.start + found.unwrap_or(0)..span.end), message: message.into() }
    }

    pub fn expected(self, what: &str) -> Fault {
        self.fault(format!("`{}` must be {what}, not this {}", self.key(), self.value.get_ref().type_str()))
    }

    pub fn as_bool(self) -> Option<bool> {
        self.value.get_ref().as_bool()
    }

    pub fn flag(self) -> Result<bool, Fault> {
        self.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn text(self) -> Result<String, Fault> {
        self.value.get_ref().as_str().map(str::to_owned).ok_or_else(|| self.expected("text in quotes"))
    }

    /// Text that a shell or a model can be given.
    pub fn command(self) -> Result<String, Fault> {
        match self.text()? {
            text if text.trim().is_empty() => Err(self.fault(format!("`{}` is blank", self.key()))),
            text if text.contains('\0') => Err(self.fault(format!("`{}` holds a NUL character", self.key()))),
            text => Ok(text),
        }
    }

    /// A list of names, or one alone.
    pub fn names(self) -> Result<Vec<&'a str>, Fault> {
        let names = match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| item.get_ref().as_str()).collect(),
            one => one.as_str().map(|name| vec![name]),
        };
        names.ok_or_else(|| {
            self.fault(format!("`{}` must be names in quotes, such as [\"a\", \"b\"]", self.key()))
        })
    }

    pub fn json(self) -> Result<Value, Fault> {
        json(self.value.get_ref()).ok_or_else(|| self.fault(format!("`{}` is out of range", self.key())))
    }

    fn inner(self) -> Result<&'a DeTable<'a>, Fault> {
        self.value.get_ref().as_table().ok_or_else(|| self.expected("a table, such as [steps.NAME]"))
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn table(self) -> Result<Table<'a>, Fault> {
        Table::new(self.file, self.inner()?)
    }

    /// The entries of a table whose keys are names of the user's own.
    pub fn entries(self) -> Result<Vec<Self>, Fault> {
        Ok(entries(self.file, self.inner()?))
    }
}

fn entries<'a>(file: &'a str, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut entries: Vec<_> = table.iter().map(|(key, value)| Entry { file, key, value }).collect();
    entries.sort_by_key(|entry| entry.start());
    entries
}

fn json(value: &DeValue<'_>) -> Option<Value> {
    Some(match value {
        DeValue::String(text) => text.to_string().into(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok()?.into(),
        DeValue::Float(number) => serde_json::Number::from_f64(number.as_str().parse().ok()?)?.into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| json(item.get_ref())).collect::<Option<_>>()?,
        DeValue::Table(table) => {
            let pairs =
                table.iter().map(|(key, value)| Some((key.get_ref().to_string(), json(value.get_ref())?)));
            Value::Object(pairs.collect::<Option<_>>()?)
        }
    })
}

/// A table whose keys are ours. `-` in a key reads as `_`, so that flags can be written as typed.
pub struct Table<'a> {
    left: Vec<(String, Entry<'a>)>,
    asked_for: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(file: &'a str, table: &'a DeTable<'a>) -> Result<Self, Fault> {
        let left: Vec<_> =
            entries(file, table).into_iter().map(|it| (it.key().replace('-', "_"), it)).collect();
        match left.iter().find(|(key, entry)| key != entry.key() && table.contains_key(key.as_str())) {
            Some((key, entry)) => {
                Err(entry.fault(format!("`{}` and `{key}` are one key; remove one", entry.key())))
            }
            None => Ok(Self { left, asked_for: Vec::new() }),
        }
    }

    pub fn take(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.take_if(key, |_| true)
    }

    pub fn take_if(&mut self, key: &'static str, fits: impl Fn(Entry<'a>) -> bool) -> Option<Entry<'a>> {
        self.asked_for.push(key);
        let at = self.left.iter().position(|(name, entry)| name == key && fits(*entry))?;
        Some(self.left.remove(at).1)
    }

    /// The entries that were not taken, if they are all among `allowed`.
    pub fn refuse_the_rest(self, allowed: &[&str]) -> Result<Vec<(String, Entry<'a>)>, Fault> {
        let Some((key, entry)) = self.left.iter().find(|(key, _)| !allowed.contains(&key.as_str())) else {
            return Ok(self.left);
        };
        let others = allowed.iter().filter(|key| !self.asked_for.contains(key));
        let known = self.asked_for.iter().chain(others).copied();
        Err(entry.fault(format!("unknown key `{}`; {}", entry.key(), hint(key, known))))
    }
}
