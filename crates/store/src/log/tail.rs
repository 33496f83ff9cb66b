//! Tells what a crash leaves at the end of a log from damage.
//!
//! A torn tail was never synced, so nothing acted on it and it can go. Damage may hide a command that
//! ran. Where the bytes could be either, they count as damage.

use std::io;

use super::{line, lines::Lines};
use crate::{DiskFile, Position};

const SECTOR_BYTES: u64 = 512;

/// Whether all that follows `sound`, the last good record, can be the work of a crash.
pub fn is_torn(file: &impl DiskFile, sound: Position) -> io::Result<bool> {
    let mut lines = Lines::new(file, sound.offset)?;
    let mut after_hole = None;
    while let Some(text) = lines.next()? {
        let is_damage = if *after_hole.get_or_insert_with(|| has_hole(text, sound.offset)) {
            vouches_for(after_zeros(text), sound.seq + 1)
        } else {
            was_whole(text)
        };
        if is_damage {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A disk may save later sectors and lose earlier ones, which then read as zeros.
fn has_hole(text: &[u8], offset: u64) -> bool {
    let Some(start) = memchr::memchr(0, text) else { return false };
    let end = start + text[start..].iter().take_while(|byte| **byte == 0).count();
    (offset + end as u64).is_multiple_of(SECTOR_BYTES)
}

/// Whether this is a record that was written after record `seq` had been synced.
fn vouches_for(text: &mut [u8], seq: u64) -> bool {
    line::verify(text).is_some()
        && line::head(text).is_ok_and(|(head, _)| head.seq.saturating_sub(head.lag) > seq)
}

/// Whether the line was once written to its end, going by what a changed byte leaves of that end.
fn was_whole(text: &mut [u8]) -> bool {
    let Some((last, rest)) = text.split_last_mut() else { return false };
    if *last != b'\n' {
        let was_written = std::mem::replace(last, b'\n') != 0;
        return was_written && line::verify(text).is_some();
    }
    if rest.windows(2).any(|pair| pair == [0, 0]) {
        return line::verify(after_zeros(text)).is_some();
    }
    let ending = &rest[rest.len().saturating_sub(line::ENDING_BYTES)..];
    let digits = ending.strip_suffix(b"\"}").and_then(<[u8]>::last_chunk::<8>);
    digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        || ending.windows(line::CRC_KEY.len()).any(|window| window == line::CRC_KEY)
}

fn after_zeros(text: &mut [u8]) -> &mut [u8] {
    let start = memchr::memrchr(0, text).map_or(0, |index| index + 1);
    &mut text[start..]
}
