//! The files through which a bridge and the task's agent talk. Either may die at any moment.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use basis_tasks_core::{PermissionDecision, Report, Urgency};
use serde::{Deserialize, Serialize};

const LINES: &str = "spool.jsonl";

/// The folder of one bridge.
#[derive(Clone, Debug)]
pub struct Spool {
    folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// Text as it streams, for viewers. A later [`Report::Said`] has it whole.
    Fragment(String),
    Report(Report),
}

impl Spool {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Reads on from where a predecessor stopped, who had taken `reports_taken` reports.
    pub fn reader(&self, reports_taken: u64) -> Reader {
        Reader { path: self.folder.join(LINES), file: None, partial: Vec::new(), to_skip: reports_taken }
    }

    /// Settles a call that waits. Like every signal it is an empty file, so it is never half written.
    pub fn decide(&self, call: u32, decision: PermissionDecision) -> io::Result<()> {
        fs::write(self.decision_file(call, decision), "")
    }

    pub fn stop(&self, urgency: Urgency) -> io::Result<()> {
        fs::write(self.stop_file(urgency), "")
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn decision(&self, call: u32) -> Option<PermissionDecision> {
        [PermissionDecision::Reject, PermissionDecision::Allow]
            .into_iter()
            .find(|&decision| self.decision_file(call, decision).exists())
    }

    /// A spool that is gone belongs to a task that is gone.
    pub(crate) fn stop_request(&self) -> Option<Urgency> {
        if !self.folder.exists() {
            return Some(Urgency::Now);
        }
        [Urgency::Now, Urgency::AfterCalls].into_iter().find(|&urgency| self.stop_file(urgency).exists())
    }

    pub(crate) fn writer<'a>(&self, mask: &'a dyn Fn(&str) -> String) -> io::Result<Writer<'a>> {
        let file = OpenOptions::new().append(true).create_new(true).open(self.folder.join(LINES))?;
        File::open(&self.folder)?.sync_all()?;
        Ok(Writer { file, mask })
    }

    fn decision_file(&self, call: u32, decision: PermissionDecision) -> PathBuf {
        self.folder.join(match decision {
            PermissionDecision::Allow => format!("allow-{call}"),
            PermissionDecision::Reject => format!("reject-{call}"),
        })
    }

    fn stop_file(&self, urgency: Urgency) -> PathBuf {
        self.folder.join(match urgency {
            Urgency::AfterCalls => "stop-after-calls",
            Urgency::Now => "stop-now",
        })
    }
}

pub(crate) struct Writer<'a> {
    file: File,
    mask: &'a dyn Fn(&str) -> String,
}

impl Writer<'_> {
    pub fn fragment(&mut self, text: &str) -> io::Result<()> {
        self.write(&Line::Fragment(text.into()))
    }

    pub fn report(&mut self, report: Report) -> io::Result<()> {
        self.write(&Line::Report(report))
    }

    /// Comes before the agent is let act, so that not even a power cut hides that it may have.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn write(&mut self, line: &Line) -> io::Result<()> {
        let text = (self.mask)(&serde_json::to_string(line)?) + "\n";
        self.file.write_all(text.as_bytes())
    }
}

pub struct Reader {
    path: PathBuf,
    file: Option<BufReader<File>>,
    partial: Vec<u8>,
    to_skip: u64,
}

impl Reader {
    /// The next whole line, or `None` if there is none yet.
    pub fn read(&mut self) -> io::Result<Option<Line>> {
        if self.file.is_none() {
            self.file = open_if_there(&self.path)?;
        }
        let Some(file) = &mut self.file else { return Ok(None) };
        loop {
            file.read_until(b'\n', &mut self.partial)?;
            if self.partial.last() != Some(&b'\n') {
                return Ok(None);
            }
            // What a power cut garbled is passed over, by every reader alike, so the count holds.
            match serde_json::from_slice(&std::mem::take(&mut self.partial)) {
                Ok(line) if self.to_skip == 0 => return Ok(Some(line)),
                Ok(Line::Report(_)) => self.to_skip -= 1,
                Ok(Line::Fragment(_)) | Err(_) => {}
            }
        }
    }
}

fn open_if_there(path: &Path) -> io::Result<Option<BufReader<File>>> {
    match File::open(path) {
        Ok(file) => Ok(Some(BufReader::new(file))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(text: &str) -> Report {
        Report::Said(text.into())
    }

    #[test]
    fn a_successor_reads_on_after_the_reports_that_were_taken() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::new(folder.path());
        let mut writer = spool.writer(&str::to_owned).unwrap();
        for text in ["one", "two"] {
            writer.fragment(text).unwrap();
            writer.report(said(text)).unwrap();
        }

        let mut reader = spool.reader(1);
        let rest: Vec<_> = std::iter::from_fn(|| reader.read().unwrap()).collect();

        assert_eq!(rest, [Line::Fragment("two".into()), Line::Report(said("two"))]);
    }

    #[test]
    fn a_line_is_read_only_once_it_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::new(folder.path());
        let mut reader = spool.reader(0);
        assert_eq!(reader.read().unwrap(), None);
        let mut file = spool.writer(&str::to_owned).unwrap().file;

        for byte in r#"{"report":{"said":"é"}}"#.bytes() {
            file.write_all(&[byte]).unwrap();
            assert_eq!(reader.read().unwrap(), None);
        }
        file.write_all(b"\n").unwrap();

        assert_eq!(reader.read().unwrap(), Some(Line::Report(said("é"))));
    }
}
