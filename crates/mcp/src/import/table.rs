//! A table whose keys are taken one by one, so that those which nothing takes can be named.
//!
//! Errors name the key and never its value. Those of `serde` would quote a secret into the log.

use basis_tasks_core::Span;
use serde_json::{Map, Value};

/// In one warning. A program's whole settings have dozens that do not concern MCP.
const MAX_NAMED_KEYS: usize = 12;

#[derive(Default)]
pub(super) struct Table<'a>(Vec<(&'a str, &'a Value)>);

impl<'a> Table<'a> {
    /// A key whose value is `null` counts as absent.
    pub fn new(value: &'a Value) -> Option<Self> {
        let entries = value.as_object()?.iter().filter(|(_, value)| !value.is_null());
        Some(Self(entries.map(|(key, value)| (key.as_str(), value)).collect()))
    }

    /// Takes the first of `names` that is there. They are in lower case, without `_` and `-`, and
    /// match any spelling.
    pub fn take(&mut self, names: &[&str]) -> Option<(&'a str, &'a Value)> {
        let index = names.iter().find_map(|name| self.0.iter().position(|(key, _)| normal(key) == *name))?;
        Some(self.0.remove(index))
    }

    /// `form` says what `read` accepts.
    pub fn read<T>(
        &mut self,
        names: &[&str],
        form: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let found = self.take(names);
        found.map(|(key, value)| read(value).ok_or_else(|| format!("`{key}` must be {form}"))).transpose()
    }

    pub fn flag(&mut self, names: &[&str]) -> Result<Option<bool>, String> {
        self.read(names, "true or false", Value::as_bool)
    }

    pub fn text(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        self.read(names, "text in quotes", |value| value.as_str().map(String::from))
    }

    pub fn texts(&mut self, names: &[&str]) -> Result<Option<Vec<String>>, String> {
        self.read(names, "a list of texts", |list| list.as_array()?.iter().map(scalar).collect())
    }

    /// Texts by name, with `None` for `null`.
    pub fn pairs(&mut self, names: &[&str]) -> Result<Vec<(String, Option<String>)>, String> {
        let pair = |(name, value): (&String, &Value)| {
            Some((name.clone(), if value.is_null() { None } else { Some(scalar(value)?) }))
        };
        let pairs =
            self.read(names, "a table of names and texts", |it| it.as_object()?.iter().map(pair).collect());
        pairs.map(Option::unwrap_or_default)
    }

    /// A number of units of `millis` milliseconds, as the text of a duration.
    pub fn duration(&mut self, names: &[&str], millis: f64) -> Result<Option<String>, String> {
        self.read(names, "a number above 0", |value| {
            let total = value.as_f64().filter(|count| *count > 0.0)? * millis;
            Some(format!("{}ms", std::time::Duration::from(Span::from_millis(total as u64)).as_millis()))
        })
    }

    pub fn object(&mut self, names: &[&str]) -> Result<Option<&'a Map<String, Value>>, String> {
        self.read(names, "a table", Value::as_object)
    }

    pub fn table(&mut self, names: &[&str]) -> Result<Option<Self>, String> {
        self.read(names, "a table", Self::new)
    }

    /// Whether there is such a key, with a value that `is_fit` accepts.
    pub fn has(&self, name: &str, is_fit: impl Fn(&Value) -> bool) -> bool {
        self.0.iter().any(|(key, value)| normal(key) == name && is_fit(value))
    }

    /// The keys that were not taken, but for empty lists and tables, which say nothing.
    pub fn rest(&self) -> impl Iterator<Item = &'a str> {
        let is_empty = |value: &Value| {
            value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
        };
        self.0.iter().filter(move |(_, value)| !is_empty(value)).map(|(key, _)| *key)
    }
}

pub(super) fn normal(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace(['-', '_'], "")
}

/// The warning for these keys, if there are any.
pub(super) fn ignoring(keys: impl Iterator<Item = String>) -> Option<String> {
    let keys: Vec<_> = keys.map(|key| format!("`{key}`")).collect();
    let (named, others) = keys.split_at(keys.len().min(MAX_NAMED_KEYS));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more keys", others.len()) };
    (!keys.is_empty()).then(|| format!("ignoring {}{more}", named.join(", ")))
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
