//! Content hashes.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first 128 bits of a SHA-256, in hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(String);

impl Digest {
    pub fn of(content: impl AsRef<[u8]>) -> Self {
        Self::finish(Sha256::new_with_prefix(content))
    }

    /// As [`of`](Self::of), for content that may not fit in memory.
    #[doc(hidden)]
    pub fn of_reader(content: impl Read) -> io::Result<Self> {
        let (mut content, mut hasher) = (BufReader::with_capacity(64 << 10, content), Sha256::new());
        while let chunk @ [_, ..] = content.fill_buf()? {
            hasher.update(chunk);
            let length = chunk.len();
            content.consume(length);
        }
        Ok(Self::finish(hasher))
    }

    fn finish(hasher: Sha256) -> Self {
        let mut half = [0; 16];
        half.copy_from_slice(&hasher.finalize()[..16]);
        Self::from_bits(u128::from_be_bytes(half))
    }

    pub fn from_bits(bits: u128) -> Self {
        Self(format!("{bits:032x}"))
    }

    pub fn bits(&self) -> u128 {
        u128::from_str_radix(&self.0, 16).unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
