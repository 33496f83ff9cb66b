//! The three protocols, with no I/O: a [`Transcript`] writes requests and a [`ReplyReader`] reads replies.

mod anthropic;
mod chat;
mod json;
mod reader;
mod responses;
mod transcript;

#[cfg(test)]
mod tests;

pub(crate) use reader::ReplyReader;
pub(crate) use transcript::Transcript;

use crate::providers::{Protocol, Quirk};

/// A protocol as one server speaks it.
#[derive(Clone)]
pub(crate) struct Dialect {
    pub(crate) protocol: Protocol,
    pub(crate) quirks: &'static [Quirk],
    /// The user's own name for the output cap in chat completions.
    pub(crate) cap_field: Option<String>,
}

impl Dialect {
    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}
