//! Writing JSON in pieces, and reading it leniently.

use basis_tasks_core::{Fault, repair_json_line};
use serde::Serialize;
use serde_json::Value;

use crate::limits::JSON_DEPTH;

/// JSON text that is still open at its end.
#[derive(Clone, Default)]
pub(super) struct Open(pub(super) Vec<u8>);

impl Open {
    pub(super) fn raw(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    pub(super) fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("strings and JSON values can be written to memory");
        self
    }

    /// Makes way for the next item of a list or field of an object.
    pub(super) fn next(&mut self) -> &mut Self {
        if matches!(self.0.last(), Some(b'[' | b'{')) { self } else { self.raw(",") }
    }

    pub(super) fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.next().value(name).raw(":").value(value)
    }
}

/// Bytes that are not UTF-8 and halves of surrogate pairs become U+FFFD: asking again would not fix them.
pub(super) fn parse(bytes: &[u8]) -> Result<Value, Fault> {
    JSON_DEPTH.check(depth(bytes))?;
    serde_json::from_slice(bytes)
        .or_else(|_| serde_json::from_str(&repair_json_line(bytes)))
        .map_err(|error| Fault::flawed(format!("the server sent malformed JSON: {error}")))
}

pub(super) fn is_object(text: &str) -> bool {
    JSON_DEPTH.check(depth(text.as_bytes())).is_ok()
        && serde_json::from_str(text).is_ok_and(|value: Value| value.is_object())
}

fn depth(bytes: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// About how many bytes of content a value has.
pub(super) fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| 1 + weight(item)).sum(),
        Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + weight(field)).sum(),
        _ => 1,
    }
}

/// Every field is optional: a missing or mistyped one reads as empty.
pub(super) trait Lenient {
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    fn count(&self) -> u64;
    /// Text as it is, and anything else as JSON: some servers send a call's arguments as an object.
    fn text_or_json(&self) -> String;
    /// Adds to a text field of an object.
    fn append(&mut self, field: &str, more: &str);
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn text_or_json(&self) -> String {
        if self.is_string() || self.is_null() { self.text().to_owned() } else { self.to_string() }
    }

    fn append(&mut self, field: &str, more: &str) {
        let Some(fields) = self.as_object_mut() else { return };
        match fields.get_mut(field) {
            Some(Value::String(text)) => text.push_str(more),
            _ => _ = fields.insert(field.to_owned(), more.into()),
        }
    }
}
