//! Diffs as rows: of an edit's two texts, and of each file in a patch from git.

use std::time::Duration;

use askama::{Template, filters::HtmlSafe};
use basis_tasks_core::{clip, exactly};
use similar::{ChangeTag, TextDiff};

/// After it the diff is still right, but no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
/// Of a line in a diff that need not be whole.
const MAX_LINE_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Added,
    Removed,
    Same,
    /// A hunk's header, or a remark of git's.
    Remark,
}

impl Kind {
    fn tag(self) -> &'static str {
        match self {
            Self::Added => "ins",
            Self::Removed => "del",
            Self::Same => "span",
            Self::Remark => "small",
        }
    }
}

#[derive(Debug)]
struct Row {
    kind: Kind,
    /// In the new file; for a line that was removed, in the old one.
    number: Option<usize>,
    text: String,
}

#[derive(Debug, Default, Template)]
#[template(path = "task/diff.html")]
pub(super) struct Rows {
    rows: Vec<Row>,
    /// `None` shows every row, and all of each.
    limit: Option<usize>,
    left_out: usize,
    pub added: usize,
    pub removed: usize,
}

impl HtmlSafe for Rows {}

impl Rows {
    pub fn between(old: &str, new: &str, limit: Option<usize>) -> Self {
        // Where neither ends in a newline, a last line that is kept would differ only by gaining one.
        let end =
            if [old, new].iter().any(|text| text.is_empty() || text.ends_with('\n')) { "" } else { "\n" };
        let (old, new) = (format!("{old}{end}"), format!("{new}{end}"));
        let mut rows = Self { limit, ..Self::default() };
        for change in TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new).iter_all_changes() {
            let kind = match change.tag() {
                ChangeTag::Insert => Kind::Added,
                ChangeTag::Delete => Kind::Removed,
                ChangeTag::Equal => Kind::Same,
            };
            rows.push(kind, None, change.value().trim_end_matches('\n'));
        }
        rows
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    fn push(&mut self, kind: Kind, number: Option<usize>, text: &str) {
        self.added += usize::from(kind == Kind::Added);
        self.removed += usize::from(kind == Kind::Removed);
        let text = match self.limit {
            Some(limit) if self.rows.len() >= limit => return self.left_out += 1,
            Some(_) => clip(text, MAX_LINE_BYTES),
            None => text.into(),
        };
        self.rows.push(Row { kind, number, text: exactly(&text).into_owned() });
    }
}

#[derive(Debug, Default)]
pub(super) struct FileDiff {
    pub path: String,
    /// Such as `new` and `renamed from a.txt`.
    pub notes: Vec<String>,
    pub rows: Rows,
}

/// Each file gets at most `file_rows` rows, and all together `total_rows`.
pub(super) fn files_of(patch: &str, file_rows: usize, total_rows: usize) -> Vec<FileDiff> {
    let (mut files, mut room) = (Vec::<FileDiff>::new(), total_rows);
    // The next line's number in the old file and the new, once a hunk has begun.
    let mut numbers = None;
    for line in patch.split_terminator('\n') {
        if let Some(names) = line.strip_prefix("diff --git ") {
            room -= files.last().map_or(0, |file| file.rows.count());
            let rows = Rows { limit: Some(file_rows.min(room)), ..Rows::default() };
            // Unless a rename follows, it is one name twice.
            let name = names.get(names.len() / 2 + 1..).unwrap_or_default().replacen("b/", "", 1);
            files.push(FileDiff { path: unquoted(&name), notes: Vec::new(), rows });
            numbers = None;
        }
        let Some(file) = files.last_mut() else { continue };
        if line.starts_with("@@ ") {
            let start = |sign| line.split_once(sign)?.1.split([',', ' ']).next()?.parse::<usize>().ok();
            numbers = start('-').zip(start('+'));
        }
        let Some((old, new)) = &mut numbers else {
            file.read_header(line);
            continue;
        };
        let (kind, number, text) = match line.split_at_checked(1) {
            Some(("+", text)) => (Kind::Added, Some(*new), text),
            Some(("-", text)) => (Kind::Removed, Some(*old), text),
            Some((" ", text)) => (Kind::Same, Some(*new), text),
            _ => (Kind::Remark, None, line),
        };
        *old += usize::from(matches!(kind, Kind::Removed | Kind::Same));
        *new += usize::from(matches!(kind, Kind::Added | Kind::Same));
        file.rows.push(kind, number, text);
    }
    files
}

impl FileDiff {
    fn read_header(&mut self, line: &str) {
        if let Some(name) = line.strip_prefix("rename to ") {
            self.path = unquoted(name);
        } else if let Some(name) = line.strip_prefix("rename from ") {
            self.notes.push(format!("renamed from {}", unquoted(name)));
        } else if let Some(mode) = line.strip_prefix("new file mode ") {
            self.notes.push(if mode == "100644" {
                "new".to_owned()
            } else {
                format!("new {}", file_type(mode))
            });
        } else if let Some(mode) = line.strip_prefix("new mode ") {
            self.notes.push(format!("now {}", file_type(mode)));
        } else if line.starts_with("deleted file ") {
            self.notes.push("deleted".to_owned());
        } else if line.starts_with("Binary files ") {
            self.notes.push("binary".to_owned());
        }
    }
}

fn file_type(mode: &str) -> &'static str {
    match mode {
        "100755" => "executable",
        "120000" => "link",
        "160000" => "submodule",
        _ => "not executable",
    }
}

/// Git quotes an unusual name as C does. An escape such as `\t` stays, since it shows what is there.
fn unquoted(name: &str) -> String {
    let Some(mut rest) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else {
        return exactly(name).into_owned();
    };
    let mut bytes = Vec::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let (byte, length) =
            match (escaped.get(..3).map(|it| u8::from_str_radix(it, 8)), escaped.bytes().next()) {
                (Some(Ok(byte)), _) => (byte, 3),
                (_, Some(byte @ (b'"' | b'\\'))) => (byte, 1),
                _ => (b'\\', 0),
            };
        bytes.push(byte);
        rest = &escaped[length..];
    }
    bytes.extend(rest.bytes());
    exactly(&String::from_utf8_lossy(&bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, *};

    const PATCH: &str = r#"diff --git a/a b/c.txt b/a b/c.txt
index 1111111..2222222 100644
--- a/a b/c.txt
+++ b/a b/c.txt
@@ -7,2 +9,2 @@ a - b + c
 same
--- deleted file mode
+diff --git a/x b/x
\ No newline at end of file
diff --git "a/\303\251\t\".png" "b/\303\251\t\".png"
new file mode 100755
Binary files /dev/null and "b/\303\251\t\".png" differ
diff --git a/old b/newer
similarity index 50%
rename from old
rename to newer
@@ -1 +1 @@
-a
+b
"#;

    fn rows(rows: &Rows) -> Vec<(Kind, Option<usize>, &str)> {
        rows.rows.iter().map(|row| (row.kind, row.number, row.text.as_str())).collect()
    }

    #[test]
    fn a_patch_is_split_by_file_whatever_its_names_and_lines() {
        let files = files_of(PATCH, 100, 100);

        let headers: Vec<_> =
            files.iter().map(|file| format!("{}: {}", file.path, file.notes.join(", "))).collect();
        assert_eq!(headers, ["a b/c.txt: ", "é\\t\".png: new executable, binary", "newer: renamed from old"]);
        assert_eq!(
            rows(&files[0].rows)[1..4],
            [
                (Same, Some(9), "same"),
                (Removed, Some(8), "-- deleted file mode"),
                (Added, Some(10), "diff --git a/x b/x")
            ]
        );
    }

    #[test]
    fn rows_past_a_limit_are_counted() {
        let files = files_of(PATCH, 2, 3);

        let counts: Vec<_> =
            files.iter().map(|it| (it.rows.count(), it.rows.left_out, it.rows.added)).collect();
        assert_eq!(counts, [(2, 3, 1), (0, 0, 0), (1, 2, 1)]);
    }

    #[test]
    fn an_edit_that_appends_keeps_the_line_before() {
        assert_eq!(rows(&Rows::between("a", "a\nb", None)), [(Same, None, "a"), (Added, None, "b")]);
        assert_eq!(rows(&Rows::between("", "a", None)), [(Added, None, "a")]);
    }
}
