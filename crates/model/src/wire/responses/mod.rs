//! The OpenAI Responses API, with nothing stored on the server.

mod read;
mod write;

pub(super) use read::Reader;
pub(super) use write::Writer;
