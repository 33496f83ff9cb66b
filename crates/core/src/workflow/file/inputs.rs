//! The `[inputs]` table, joined with what `--set` gave.

use std::mem::discriminant;

use serde_json::Value;

use super::table::{Entry, Fault, hint};
use crate::workflow::Inputs;

/// Every input's value, and the names of those that lack one. A file with no table takes any input.
pub fn settle(declared: Option<Entry<'_>>, given: &Inputs) -> Result<(Inputs, Vec<String>), Fault> {
    let Some(declared) = declared.map(Entry::entries).transpose()? else {
        given.keys().try_for_each(|name| check_name(name)).map_err(Fault::nowhere)?;
        return Ok((given.clone(), Vec::new()));
    };
    let names = declared.iter().map(|entry| entry.key());
    if let Some(unknown) = given.keys().find(|name| !names.clone().any(|known| known == *name)) {
        return Err(Fault::nowhere(format!(
            "--set names the unknown input `{unknown}`; {}",
            hint(unknown, names)
        )));
    }
    let (mut inputs, mut missing) = (Inputs::new(), Vec::new());
    for entry in declared {
        let name = entry.key();
        check_name(name).map_err(|message| entry.fault(message))?;
        let value = match (given.get(name), default(entry)?) {
            (Some(Value::String(text)), Some(default)) => typed(text, &default)
                .ok_or_else(|| entry.fault(format!("--set {name}={text} must be a value like {default}")))?,
            (Some(value), _) => value.clone(),
            (None, Some(default)) => default,
            (None, None) => {
                missing.push(name.to_owned());
                Value::Null
            }
        };
        inputs.insert(name.to_owned(), value);
    }
    Ok((inputs, missing))
}

/// A name must also do for an environment variable.
fn check_name(name: &str) -> Result<(), String> {
    let fits = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    fits.then_some(()).ok_or_else(|| format!("{name:?} cannot name an input: use a-z, digits, `_` and `-`"))
}

fn default(entry: Entry<'_>) -> Result<Option<Value>, Fault> {
    if !entry.is_table() {
        return entry.json().map(Some);
    }
    let mut table = entry.table()?;
    table.take("description").map(Entry::text).transpose()?;
    let default = table.take("default").map(Entry::json).transpose()?;
    table.refuse_the_rest(&[])?;
    Ok(default)
}

fn typed(text: &str, default: &Value) -> Option<Value> {
    match (default, serde_json::from_str::<Value>(text).ok()) {
        (Value::String(_), _) => Some(text.into()),
        (_, Some(value)) if discriminant(&value) == discriminant(default) => Some(value),
        (Value::Array(_), _) => Some(text.lines().collect()),
        _ => None,
    }
}
