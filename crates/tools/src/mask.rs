//! Keeps secrets out of text.

use std::{fmt, mem};

use memchr::memmem;
use serde::{Deserialize, Serialize};

/// What stands in place of a secret.
pub(crate) const MASKED: &str = "[masked]";
/// A shorter key is a placeholder such as `ollama`, and masking it would garble ordinary text.
const MIN_SECRET_CHARS: usize = 16;

/// Replaces secrets with `[masked]`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Mask(Vec<String>);

impl Mask {
    /// Secrets under 16 characters are ignored.
    pub fn new(mut secrets: Vec<String>) -> Self {
        secrets.retain(|secret| secret.chars().count() >= MIN_SECRET_CHARS);
        // Longest first, since one may hold another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASKED))
    }

    /// Masks text that comes in pieces.
    pub fn stream(&self) -> MaskStream {
        let stage = |secret: &String| Stage { secret: secret.clone().into(), held: Vec::new(), shown: 0 };
        MaskStream(self.0.iter().map(stage).collect())
    }

    pub(crate) fn is_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|secret| memmem::find(bytes, secret.as_bytes()).is_some())
    }
}

impl From<Vec<String>> for Mask {
    fn from(secrets: Vec<String>) -> Self {
        Self::new(secrets)
    }
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mask({} secrets)", self.0.len())
    }
}

/// Masks a stream, wherever it is split. It holds back only what may be the start of a secret.
pub struct MaskStream(Vec<Stage>);

impl MaskStream {
    /// What can be shown now that `piece` has come.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.0.iter_mut().fold(piece.to_vec(), |piece, stage| stage.push(piece))
    }

    /// What was held back. If more comes and completes a secret, that rest is still masked.
    pub fn flush(&mut self) -> Vec<u8> {
        self.0.iter_mut().fold(Vec::new(), |piece, stage| {
            let mut out = stage.push(piece);
            out.extend(&stage.held[stage.shown..]);
            stage.shown = stage.held.len();
            out
        })
    }
}

/// Masks one secret.
struct Stage {
    secret: Vec<u8>,
    /// The end of the stream so far, if the secret starts with it.
    held: Vec<u8>,
    /// How much of `held` a flush has given out.
    shown: usize,
}

impl Stage {
    fn push(&mut self, piece: Vec<u8>) -> Vec<u8> {
        let text = if self.held.is_empty() { piece } else { [mem::take(&mut self.held), piece].concat() };
        let (mut out, mut searched, mut shown) = (Vec::with_capacity(text.len()), 0, self.shown);
        for found in memmem::find_iter(&text, &self.secret) {
            out.extend(&text[shown.min(found)..found]);
            out.extend(MASKED.as_bytes());
            searched = found + self.secret.len();
            shown = searched;
        }
        let earliest = searched.max(text.len().saturating_sub(self.secret.len()));
        let hold = (earliest..text.len()).find(|at| self.secret.starts_with(&text[*at..]));
        let hold = hold.unwrap_or(text.len());
        out.extend(&text[shown.min(hold)..hold]);
        self.held = text[hold..].to_vec();
        self.shown = shown.saturating_sub(hold);
        out
    }
}
