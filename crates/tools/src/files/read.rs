//! A page of a text file, in bounded time and memory, or an image.

use std::io::{self, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use basis_tasks_core::{Digest, Image, MAX_IMAGE_BYTES, MAX_RESULT_BYTES, ReadFile};
use encoding_rs::{Encoding, UTF_8};

use super::refusal;
use crate::Mask;

const PIECE_BYTES: u64 = 64 << 10;
/// How far into a file a line is looked for.
const MAX_SCANNED_BYTES: u64 = 1 << 30;
/// Leaves room for the closing note.
const PAGE_BYTES: usize = MAX_RESULT_BYTES - 256;

/// Some lines, as the model is given them.
pub struct Lines {
    pub text: String,
    pub first: u64,
    /// The first later line that is not shown whole. `None` at the end of the file.
    pub next: Option<u64>,
}

/// The image that `bytes` are, if they are one. Names can be wrong, and providers check the type.
pub fn as_image(bytes: &[u8]) -> io::Result<Option<Image>> {
    let media_type = match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if bytes.contains(&0) => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => return Ok(None),
    };
    if bytes.len() > MAX_IMAGE_BYTES {
        return Err(refusal(
            "it is an image of more than 3.5 MiB; make a smaller copy with the shell, and read that",
        ));
    }
    let base64 = BASE64_STANDARD.encode(bytes).into();
    Ok(Some(Image { media_type: media_type.to_owned(), digest: Digest::of(bytes), base64 }))
}

pub fn page(mut file: impl Read, request: &ReadFile, mask: &Mask) -> io::Result<Lines> {
    if request.limit == Some(0) {
        return Err(refusal("`limit` must be at least 1"));
    }
    let first = request.offset.unwrap_or(1).max(1);
    let mut page = Page { first, limit: request.limit.unwrap_or(u64::MAX), ..Page::default() };
    let mut piece = next_piece(&mut file)?;
    let encoding = Encoding::for_bom(&piece).map_or(UTF_8, |(encoding, _)| encoding);
    if encoding.decode(&piece[..piece.len().min(8 << 10)]).0.contains('\0') {
        return Err(refusal(super::NOT_TEXT));
    }
    let (mut decoder, mut mask) = (encoding.new_decoder_with_bom_removal(), mask.stream());
    for _ in 0..MAX_SCANNED_BYTES / PIECE_BYTES {
        let is_last = piece.is_empty();
        // No byte decodes to more than three.
        let mut text = String::with_capacity(3 * piece.len() + 16);
        page.has_bad_bytes |= decoder.decode_to_string(&piece, &mut text, is_last).2;
        let mut masked = mask.push(text.as_bytes());
        if is_last {
            masked.extend(mask.flush());
        }
        if !masked.split_inclusive(|byte| *byte == b'\n').all(|part| page.add(part)) {
            return Ok(Lines { first, next: Some(page.ended + 1), text: page.with_more() });
        }
        if is_last {
            return Ok(Lines { first, next: None, text: page.at_end()? });
        }
        piece = next_piece(&mut file)?;
    }
    Err(refusal(format!("line {first} is not within its first GiB; use the shell")))
}

fn next_piece(file: impl Read) -> io::Result<Vec<u8>> {
    let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
    file.take(PIECE_BYTES).read_to_end(&mut piece)?;
    Ok(piece)
}

#[derive(Default)]
struct Page {
    first: u64,
    limit: u64,
    /// The lines that have ended so far, skipped ones included.
    ended: u64,
    is_mid_line: bool,
    text: Vec<u8>,
    /// The length of the whole lines in `text`.
    whole: usize,
    has_bad_bytes: bool,
}

impl Page {
    /// Takes a line or a part of one, and says whether there was room.
    fn add(&mut self, part: &[u8]) -> bool {
        let ends_line = part.ends_with(b"\n");
        if let Some(taken) = (self.ended + 1).checked_sub(self.first) {
            if taken >= self.limit {
                return false;
            }
            self.text.extend(part);
            if self.text.ends_with(b"\r\n") {
                self.text.remove(self.text.len() - 2);
            }
            if self.text.len() > PAGE_BYTES {
                return false;
            }
            if ends_line {
                self.whole = self.text.len();
            }
        }
        self.ended += u64::from(ends_line);
        self.is_mid_line = !ends_line;
        true
    }

    fn with_more(self) -> String {
        let (first, next) = (self.first, self.ended + 1);
        if self.whole > 0 {
            let last = self.ended;
            return self.shown(self.whole) + &format!("[lines {first} to {last}; go on with offset {next}]");
        }
        let after = next + 1;
        self.shown(PAGE_BYTES)
            + &format!("\n[line {next} is cut: read its rest with the shell, or go on with offset {after}]")
    }

    fn at_end(self) -> io::Result<String> {
        match self.ended + u64::from(self.is_mid_line) {
            0 => Ok("[the file is empty]".to_owned()),
            last if last < self.first => {
                Err(refusal(format!("offset {} is past its last line, {last}", self.first)))
            }
            _ => Ok(self.shown(PAGE_BYTES)),
        }
    }

    fn shown(&self, length: usize) -> String {
        let text = String::from_utf8_lossy(&self.text);
        let text = &text[..text.floor_char_boundary(length)];
        if self.has_bad_bytes && text.contains(char::REPLACEMENT_CHARACTER) {
            format!("[not valid UTF-8: \u{fffd} stands for bytes in another encoding]\n{text}")
        } else {
            text.to_owned()
        }
    }
}
