//! Shortening text for a model.

/// At most `limit` bytes of `text`, from its start and its end, with a note where the rest was.
pub fn clip_middle(text: String, limit: usize) -> String {
    const ROOM_FOR_NOTE: usize = 64;
    if text.len() <= limit {
        return text;
    }
    let half = limit.saturating_sub(ROOM_FOR_NOTE) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_stay_and_no_character_is_split() {
        let clipped = clip_middle(format!("start{}end", "é".repeat(500)), 101);

        assert!(clipped.starts_with("starté") && clipped.ends_with("éend") && clipped.len() <= 101);
        assert_eq!(clip_middle("short".into(), 5), "short");
    }
}
