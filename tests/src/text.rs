//! Assertions on text, and the ways in which editors save it.

/// Assertions that show the whole text when they fail.
pub trait Text: AsRef<str> {
    #[track_caller]
    fn assert_has(&self, part: &str) -> &Self {
        let text = self.as_ref();
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
        self
    }

    /// Like [`Text::assert_has`] in any letter case, for wording that may start a sentence.
    #[track_caller]
    fn assert_mentions(&self, part: &str) -> &Self {
        let text = self.as_ref();
        assert!(text.to_lowercase().contains(&part.to_lowercase()), "expected {part:?} in:\n{text}");
        self
    }

    #[track_caller]
    fn assert_lacks(&self, part: &str) -> &Self {
        let text = self.as_ref();
        assert!(!text.contains(part), "expected no {part:?} in:\n{text}");
        self
    }
}

impl Text for str {}

/// How a text file was saved.
#[derive(Clone, Copy, Debug)]
pub enum Saved {
    Plain,
    Bom,
    Crlf,
    /// With a byte order mark and CRLF, as Windows PowerShell's `>` writes.
    Utf16Le,
    Utf16Be,
}

impl Saved {
    pub const ALL: [Self; 5] = [Self::Plain, Self::Bom, Self::Crlf, Self::Utf16Le, Self::Utf16Be];

    pub fn encode(self, text: &str) -> Vec<u8> {
        let marked = format!("\u{feff}{text}");
        match self {
            Self::Plain => text.into(),
            Self::Bom => marked.into(),
            Self::Crlf => text.replace('\n', "\r\n").into(),
            Self::Utf16Le => marked.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}
