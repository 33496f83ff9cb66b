//! OpenAI chat completions, and the many servers that follow it loosely.

mod read;
mod write;

pub(super) use read::Reader;
pub(super) use write::Writer;
