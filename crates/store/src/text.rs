//! Text as people save it: with a byte order mark, in UTF-16 or an older encoding, with CRLF.

use std::{
    borrow::Cow,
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
    let (text, encoding) = match (bytes, Encoding::for_bom(bytes)) {
        ([0xff, 0xfe, 0, 0, rest @ ..], _) => (utf32(rest, u32::from_le_bytes)?, None),
        ([0, 0, 0xfe, 0xff, rest @ ..], _) => (utf32(rest, u32::from_be_bytes)?, None),
        (_, Some((marked, _))) => match marked.decode_with_bom_removal(bytes) {
            (text, false) => (text, None),
            (_, true) => return Err(TextError::Malformed(marked.name())),
        },
        _ => {
            let guessed = guess(bytes).ok_or(TextError::Binary)?;
            let (text, is_lossy) = guessed.decode_without_bom_handling(bytes);
            (text, (guessed != UTF_8 || is_lossy).then(|| guessed.name()))
        }
    };
    if text.contains('\0') {
        return Err(TextError::Binary);
    }
    Ok(Decoded { text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"), encoding })
}

/// `None` for binary data. The detector knows only legacy encodings, so UTF-16 and UTF-8 come first.
fn guess(bytes: &[u8]) -> Option<&'static Encoding> {
    if bytes.contains(&0) {
        // Almost any bytes are valid UTF-16, so the text must also be mostly in an alphabet, and some ASCII.
        return [UTF_16LE, UTF_16BE].into_iter().find(|utf16| {
            let (text, is_lossy) = utf16.decode_without_bom_handling(bytes);
            let percent_below =
                |limit: char| 100 * text.matches(|c| c < limit).count() / text.chars().count();
            !is_lossy
                && percent_below('\u{700}') >= 66
                && percent_below('\u{80}') >= 10
                && !text.contains(is_control)
        });
    }
    let text = String::from_utf8_lossy(bytes);
    let broken = bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    if broken > 0 && 50 * text.matches(is_control).count() > bytes.len() {
        return None;
    }
    // With a few broken characters, as `head -c` leaves, it is still UTF-8.
    if text.matches(|c: char| !c.is_ascii()).count() >= 3 * broken {
        return Some(UTF_8);
    }
    let start = Encoding::ascii_valid_up_to(bytes).saturating_sub(64);
    let end = bytes.len().min(start + SAMPLE_BYTES);
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(&bytes[start..end], end == bytes.len());
    Some(detector.guess(None, false))
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Result<Cow<'_, str>, TextError> {
    let (units, rest) = bytes.as_chunks();
    let text: Option<_> = units.iter().map(|bytes| char::from_u32(unit(*bytes))).collect();
    text.filter(|_| rest.is_empty()).ok_or(TextError::Malformed("UTF-32"))
}

/// Leaves out the control characters that terminals and editors put in text.
fn is_control(c: char) -> bool {
    c < ' ' && !matches!(c, '\x07'..='\r' | '\x1a' | '\x1b')
}
