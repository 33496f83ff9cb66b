//! Replaces one piece of a text, and keeps the way that the text was saved.

use std::{io, ops::Range};

use memchr::{memchr, memmem, memrchr};

use super::refusal;
use crate::mask::MASKED;

pub fn apply(content: &[u8], old: &str, new: &str) -> io::Result<Vec<u8>> {
    match content {
        [0xff, 0xfe, ..] => in_utf16(content, old, new, u16::from_le_bytes, u16::to_le_bytes),
        [0xfe, 0xff, ..] => in_utf16(content, old, new, u16::from_be_bytes, u16::to_be_bytes),
        // As bytes, so that a byte order mark, and text in an older encoding, stay as they are.
        _ => in_bytes(content, old, new),
    }
}

fn in_utf16(
    content: &[u8],
    old: &str,
    new: &str,
    decode: fn([u8; 2]) -> u16,
    encode: fn(u16) -> [u8; 2],
) -> io::Result<Vec<u8>> {
    let (pairs, odd) = content.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(decode)).collect();
    let text = text.ok().filter(|_| odd.is_empty());
    let text = text.ok_or_else(|| refusal("it starts as UTF-16 but is not valid; use the shell"))?;
    let edited = in_bytes(text.as_bytes(), old, new)?;
    Ok(String::from_utf8_lossy(&edited).encode_utf16().flat_map(encode).collect())
}

fn in_bytes(content: &[u8], old: &str, new: &str) -> io::Result<Vec<u8>> {
    // `read_file` shows CRLF as LF. An `old` that spells out a CR is about line ends, and is taken as is.
    let (span, new) = if old.contains('\r') {
        (only_match(content, old)?, new.to_owned())
    } else {
        let span = match_as_lf(content, old)?;
        let is_crlf = line_ends_in_crlf(content, span.start);
        (span, if is_crlf { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new.to_owned() })
    };
    Ok([&content[..span.start], new.as_bytes(), &content[span.end..]].concat())
}

fn match_as_lf(content: &[u8], old: &str) -> io::Result<Range<usize>> {
    let (mut plain, mut copied) = (Vec::with_capacity(content.len()), 0);
    for cr in memmem::find_iter(content, "\r\n") {
        plain.extend(&content[copied..cr]);
        copied = cr + 1;
    }
    plain.extend(&content[copied..]);
    let span = only_match(&plain, old)?;
    let with_crs = |at: usize| {
        let crs = memmem::find_iter(content, "\r\n").enumerate();
        at + crs.take_while(|(dropped, cr)| cr - dropped < at).count()
    };
    Ok(with_crs(span.start)..with_crs(span.end))
}

/// Judges by the line that holds `at`, or by the one before if that has no end.
fn line_ends_in_crlf(content: &[u8], at: usize) -> bool {
    let end = memchr(b'\n', &content[at..]).map(|found| at + found).or_else(|| memrchr(b'\n', content));
    end.is_some_and(|end| content[..end].ends_with(b"\r"))
}

fn only_match(content: &[u8], old: &str) -> io::Result<Range<usize>> {
    if old.is_empty() {
        return Err(refusal("`old` is empty; give the text to replace, or use write_file"));
    }
    let Some(first) = memmem::find(content, old.as_bytes()) else {
        let advice = if old.contains(MASKED) {
            "[masked] stands for a secret, so match the text beside it"
        } else if old.contains(char::REPLACEMENT_CHARACTER) || content.contains(&0) {
            "the file is not UTF-8, so match only its ASCII text, or use the shell"
        } else {
            "read the file again and copy the text exactly, with its white space"
        };
        return Err(refusal(format!("`old` was not found; {advice}")));
    };
    let Some(gap) = memmem::find(&content[first + 1..], old.as_bytes()) else {
        return Ok(first..first + old.len());
    };
    let [one, two] =
        [first, first + 1 + gap].map(|at| memchr::memchr_iter(b'\n', &content[..at]).count() + 1);
    Err(refusal(format!(
        "`old` matches more than once, first on lines {one} and {two}; add the text around it so that it \
         matches once"
    )))
}
