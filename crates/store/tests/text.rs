//! Text in the encodings that people use.

use basis_tasks_store::{TextError, decode_text, read_text};
use encoding_rs::{Encoding, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};
use proptest::prelude::*;

use crate::fixture::seeded;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn other_encodings_are_guessed_and_the_guess_is_told() {
    let legacy =
        |encoding: &'static Encoding, text| (encoding.encode(text).0.to_vec(), text, encoding.name());
    let cases = [
        legacy(WINDOWS_1252, "Résumé für Zoë"),
        legacy(WINDOWS_1251, "Пожалуйста, обновите документацию"),
        legacy(SHIFT_JIS, "ドキュメントも更新してください"),
        (utf16("Résumé", u16::to_le_bytes), "Résumé", "UTF-16LE"),
        (utf16("Привет, мир", u16::to_be_bytes), "Привет, мир", "UTF-16BE"),
        ("für Zoë é".as_bytes()[..11].to_vec(), "für Zoë \u{fffd}", "UTF-8"),
    ];
    for (bytes, text, encoding) in cases {
        let decoded = decode_text(&bytes).unwrap();
        assert_eq!((&*decoded.text, decoded.encoding), (text, Some(encoding)));
    }
}

#[test]
fn binary_data_is_not_mistaken_for_text() {
    let all_but_zero: Vec<u8> = (1..=255).collect();
    for bytes in [&b"\0\x01\x02\x03"[..], b"hello\0world!", b"\x1f\x8b\x08\0\0\0", &[0; 64], &all_but_zero] {
        assert!(matches!(decode_text(bytes), Err(TextError::Binary)), "{bytes:?}");
    }
    assert!(matches!(decode_text(b"\xff\xfea\0b"), Err(TextError::Malformed("UTF-16LE"))));
    assert_eq!(decode_text(b"\x1b[31mred\x1b[0m\r").unwrap().text, "\x1b[31mred\x1b[0m\r");
}

#[test]
fn an_endless_source_is_refused_at_the_limit() {
    let error = read_text(std::io::repeat(b'a'), 4 << 20).unwrap_err();
    assert_eq!(error.to_string(), "it is larger than the limit of 4 MiB");
    assert_eq!(read_text(&b"four"[..], 4).unwrap().text, "four");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_with_a_mark_and_crlf_reads_as_the_clean_text(text in "x[^\\x00\\r]{0,20}\n\\PC{0,20}") {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf32 = saved.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        for bytes in [utf16(&saved, u16::to_le_bytes), utf16(&saved, u16::to_be_bytes), utf32, saved.into_bytes()] {
            let decoded = decode_text(&bytes).unwrap();
            prop_assert_eq!((&decoded.text, decoded.encoding), (&text, None));
        }
    }

    #[test]
    fn any_bytes_give_text_without_zeros_or_a_refusal(bytes: Vec<u8>) {
        prop_assert!(!decode_text(&bytes).is_ok_and(|decoded| decoded.text.contains('\0')));
    }
}
