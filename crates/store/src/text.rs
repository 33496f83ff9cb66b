//! Text as people save it: with a byte order mark, in UTF-16 or an older encoding, with CRLF.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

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
    #[error("it is binary data, not text")]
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
    let (text, encoding) = match marked(bytes) {
        Some(text) => (text?, None),
        None => unmarked(bytes).ok_or(TextError::Binary)?,
    };
    if text.contains('\0') {
        return Err(TextError::Binary);
    }
    Ok(Decoded { text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"), encoding })
}

fn marked(bytes: &[u8]) -> Option<Result<String, TextError>> {
    let (name, text) = match bytes {
        [0xff, 0xfe, 0, 0, rest @ ..] => ("UTF-32", utf32(rest, u32::from_le_bytes)),
        [0, 0, 0xfe, 0xff, rest @ ..] => ("UTF-32", utf32(rest, u32::from_be_bytes)),
        _ => {
            let (encoding, mark) = Encoding::for_bom(bytes)?;
            (encoding.name(), strictly(encoding, &bytes[mark..]))
        }
    };
    Some(text.ok_or(TextError::Malformed(name)))
}

fn unmarked(bytes: &[u8]) -> Option<(String, Option<&'static str>)> {
    if bytes.contains(&0) {
        let guess = |encoding: &'static Encoding| {
            let text = strictly(encoding, bytes).filter(|text| is_alphabetic_prose(text))?;
            Some((text, Some(encoding.name())))
        };
        return guess(UTF_16LE).or_else(|| guess(UTF_16BE));
    }
    if let Ok(text) = str::from_utf8(bytes) {
        return Some((text.to_owned(), None));
    }
    // Random bytes have one such byte in ten.
    if bytes.iter().filter(|byte| is_foreign_to_text(char::from(**byte))).count() * 50 > bytes.len() {
        return None;
    }
    let encoding = guess_encoding(bytes);
    Some((encoding.decode_without_bom_handling(bytes).0.into_owned(), Some(encoding.name())))
}

fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    let (mut sound, mut broken) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        broken += usize::from(!chunk.invalid().is_empty());
    }
    // UTF-8 that was cut in the middle of a character, as by `head -c`.
    if sound >= 2 * broken {
        return UTF_8;
    }
    let start = Encoding::ascii_valid_up_to(bytes).saturating_sub(64);
    let end = bytes.len().min(start + SAMPLE_BYTES);
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(&bytes[start..end], end == bytes.len());
    detector.guess(None, false)
}

fn strictly(encoding: &'static Encoding, bytes: &[u8]) -> Option<String> {
    encoding.decode_without_bom_handling_and_without_replacement(bytes).map(Into::into)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Option<String> {
    let (units, []) = bytes.as_chunks() else { return None };
    units.iter().map(|bytes| char::from_u32(unit(*bytes))).collect()
}

/// Almost any bytes are valid UTF-16, so without a mark it takes more: most characters are Latin,
/// Greek, Cyrillic, Hebrew or Arabic, and some are ASCII.
fn is_alphabetic_prose(text: &str) -> bool {
    let count = |test: fn(&char) -> bool| text.chars().filter(test).count();
    let all = text.chars().count();
    !text.contains(is_foreign_to_text)
        && count(|c| *c < '\u{700}') * 3 >= all * 2
        && count(char::is_ascii) * 10 >= all
}

/// Control characters, but for those that terminals and editors leave in text.
fn is_foreign_to_text(c: char) -> bool {
    c < ' ' && !matches!(c, '\x07'..='\r' | '\x1a' | '\x1b')
}
