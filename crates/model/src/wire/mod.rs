//! The three protocols, with no I/O: a [`Transcript`] writes requests and a [`ReplyReader`] reads replies.

mod anthropic;
mod chat;
mod json;
mod reader;
mod responses;
mod transcript;

#[cfg(test)]
mod tests;

use basis_tasks_core::{Fault, Reply};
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

/// For the fuzzer: what each protocol makes of a response that comes in these pieces.
pub fn read_in_each_protocol<'a>(
    pieces: impl Iterator<Item = &'a [u8]> + Clone,
) -> [Result<Reply, Fault>; 3] {
    [Protocol::Chat, Protocol::Anthropic, Protocol::Responses].map(|protocol| {
        let mut on_text = |_: &str| {};
        let mut reader = ReplyReader::new(protocol, &mut on_text);
        pieces.clone().try_for_each(|piece| reader.feed(piece))?;
        reader.finish(None)
    })
}
