//! Typed names for tasks, messages, calls and staged mail.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Digest;

/// A record's position in its log, counted from 1.
pub type Seq = u64;

/// A text that is no id.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct BadId {
    text: String,
    expected: &'static str,
}

fn bad(text: &str, expected: &'static str) -> BadId {
    BadId { text: text.to_owned(), expected }
}

macro_rules! text_id {
    ($($name:ident),*) => {$(
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}
text_id!(TaskId, MessageId, Receipt, BootId);

/// Twelve lower-case hex digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskId(std::sync::Arc<str>);

impl TaskId {
    const LENGTH: usize = 12;

    /// The same seed gives the same id, which makes a keyed spawn safe to repeat.
    #[doc(hidden)]
    pub fn from_seed(seed: impl AsRef<[u8]>) -> Self {
        Self(Digest::of(seed).as_str()[..Self::LENGTH].into())
    }
}

impl FromStr for TaskId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let is_id =
            text.len() == Self::LENGTH && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        is_id.then(|| Self(text.into())).ok_or_else(|| bad(text, "a task id"))
    }
}

impl TryFrom<String> for TaskId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

/// A message's id, which is also the stem of its reply file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct MessageId(String);

impl MessageId {
    /// Leaves room in a file name of 255 bytes for a number, an edition and an extension.
    const MAX_STEM_BYTES: usize = 200;
    const MAX_BYTES: usize = Self::MAX_STEM_BYTES + 24;

    pub fn prompt() -> Self {
        Self("prompt".to_owned())
    }

    pub fn is_prompt(&self) -> bool {
        self.0 == "prompt"
    }

    /// An id chosen by a sender, with `send --id` or in an envelope.
    #[doc(hidden)]
    pub fn from_key(key: &str) -> Result<Self, BadId> {
        let fits = key.len() <= 128
            && key.starts_with(|c: char| c.is_ascii_alphanumeric())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let expected = "a message id: use up to 128 letters, digits, dots, dashes and underscores, \
                        start with a letter or digit, and avoid \"prompt\"";
        (fits && key != "prompt").then(|| Self(key.to_owned())).ok_or_else(|| bad(key, expected))
    }

    /// The id that a dropped file asks for: its name without the extension.
    #[doc(hidden)]
    pub fn from_stem(stem: &str) -> Self {
        stem[..stem.floor_char_boundary(Self::MAX_STEM_BYTES)].to_owned().into()
    }

    /// `id-2`, `id-3`, … for an id that is taken.
    #[doc(hidden)]
    pub fn numbered(&self, number: u64) -> Self {
        Self(format!("{}-{number}", self.0))
    }
}

/// Any text becomes an id that is safe as part of a file name.
impl From<String> for MessageId {
    fn from(text: String) -> Self {
        let safe = text[..text.floor_char_boundary(Self::MAX_BYTES)].replace(['/', '\0'], "_");
        Self(if safe.is_empty() { "message".to_owned() } else { safe })
    }
}

/// The unique name under which mail was accepted. Its record carries it, so it is taken once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Receipt(pub String);

/// One boot of one machine. What was not synced proves nothing under another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub String);

/// Our name for a call: the record of its reply, and its place there. A model's own ids may repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CallId {
    pub reply: Seq,
    pub index: usize,
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "c{}-{}", self.reply, self.index)
    }
}

impl FromStr for CallId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let read = || {
            let (reply, index) = text.strip_prefix('c')?.split_once('-')?;
            Some(Self { reply: reply.parse().ok()?, index: index.parse().ok()? })
        };
        read().ok_or_else(|| bad(text, "a call id, such as c12-0"))
    }
}

impl TryFrom<String> for CallId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        id.to_string()
    }
}
