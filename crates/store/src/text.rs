//! Text as people save it: with a byte order mark, in UTF-16 or an older encoding, with CRLF.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8};

/// Enough for a good guess, and quick on the largest message.
const SAMPLE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    pub text: String,
    /// Set if the encoding had to be guessed.
    pub encoding: Option<&'static str>,
}

/// Worded to follow a file's name and a colon.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    #[error("it is larger than the limit of {}", size(*limit))]
    TooLarge { limit: usize },
    #[error("it is binary data, not text (save UTF-32, or UTF-16 without a byte order mark, as UTF-8)")]
    Binary,
    #[error("it is marked as {0} but is not valid {0}; save it again as UTF-8")]
    Malformed(&'static str),
    #[error("it cannot be read: {0}")]
    Io(io::Error),
}

fn size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

pub fn read_text_file(path: &Path, limit: usize) -> Result<Decoded, TextError> {
    read_text(File::open(path).map_err(TextError::Io)?, limit)
}

/// Reads at most one byte more than `limit`, so an endless source is refused quickly.
pub fn read_text(source: impl Read, limit: usize) -> Result<Decoded, TextError> {
    let mut bytes = Vec::new();
    source.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes).map_err(TextError::Io)?;
    if bytes.len() > limit {
        return Err(TextError::TooLarge { limit });
    }
    decode_text(&bytes)
}

/// Drops a byte order mark, decodes, and turns CRLF into LF.
pub fn decode_text(bytes: &[u8]) -> Result<Decoded, TextError> {
    // A byte order mark overrides the guess.
    let (text, encoding, is_lossy) = guess(bytes).decode(bytes);
    let is_marked = Encoding::for_bom(bytes).is_some();
    let guessed = (!is_marked && (encoding != UTF_8 || is_lossy)).then(|| encoding.name());
    if text.contains('\0') || guessed.is_some() && text.contains(is_control) {
        return Err(TextError::Binary);
    } else if is_marked && is_lossy {
        return Err(TextError::Malformed(encoding.name()));
    }
    Ok(Decoded { text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"), encoding: guessed })
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    let Err(error) = str::from_utf8(bytes) else { return UTF_8 };
    let start = Encoding::ascii_valid_up_to(bytes);
    let sample = &bytes[start.saturating_sub(64)..bytes.len().min(start + SAMPLE_BYTES)];
    let mut detector = chardetng::EncodingDetector::new();
    // Fed as unfinished once UTF-8 has begun well, since `head -c` may have cut its last character.
    detector.feed(sample, error.valid_up_to() == start && start + SAMPLE_BYTES >= bytes.len());
    detector.guess(None, true)
}

/// Leaves out the control characters that terminals and editors put in text.
fn is_control(c: char) -> bool {
    c < ' ' && !matches!(c, '\x07'..='\r' | '\x1a' | '\x1b')
}
