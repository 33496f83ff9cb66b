//! `--protect`: an answer fails while a matching file differs from the task's start.
//!
//! The log records what the files were, so no state of git and no crash can hide a change.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    BlockKind, Digest, Effect, Event, Phase, Purpose, SnapshotId, State, Step, Subject, Verdict, clip,
    rules::PathPattern,
};

/// Begins a pattern whose files are left out of all the others.
const EXCEPT: char = '!';
const MAX_NAMED_FILES: usize = 20;

/// A glob from the working directory. A folder that matches stands for all under it.
pub struct Glob(PathPattern);

impl Glob {
    /// The error says what is wrong with the pattern. A leading `!` is passed over.
    pub fn new(pattern: &str) -> Result<Self, String> {
        match pattern.strip_prefix(EXCEPT).unwrap_or(pattern) {
            pattern if pattern.trim().is_empty() => Err("it is blank".into()),
            pattern if pattern.contains(char::is_control) => Err("it holds a control character".into()),
            pattern if pattern.contains('{') => Err("a glob has no braces; give one for each choice".into()),
            pattern if pattern.starts_with(['~', '$']) => Err("nothing is expanded in it".into()),
            pattern => PathPattern::new(pattern).map(Self),
        }
    }

    /// The folder or file under which all its matches lie.
    pub fn base(&self, workdir: &Path) -> PathBuf {
        let mut base = workdir.to_owned();
        for part in self.0.base.components() {
            match part {
                Component::ParentDir => _ = base.pop(),
                Component::CurDir => {}
                _ => base.push(part),
            }
        }
        base
    }

    /// `path` is absolute.
    pub fn matches(&self, workdir: &Path, path: &Path) -> bool {
        let base = self.base(workdir);
        path.ancestors().take_while(|it| it.starts_with(&base)).any(|it| {
            // A wildcard would match the empty path that is left of the base.
            (it != base || self.0.glob.is_none()) && self.0.matches(&base, it)
        })
    }

    /// Whether a match may lie in `folder`, which is the base or under it.
    pub fn reaches_into(&self, workdir: &Path, folder: &Path) -> bool {
        let depth = folder.strip_prefix(self.base(workdir)).map_or(0, |rest| rest.iter().count());
        let is_deeper = |glob: &str| glob.contains("**") || glob.split('/').count() > depth;
        self.0.glob.as_ref().is_none_or(|glob| is_deeper(glob.as_str())) || self.matches(workdir, folder)
    }
}

/// A task's patterns, read.
pub struct Globs<'a> {
    pub included: Vec<(&'a str, Glob)>,
    excluded: Vec<Glob>,
    workdir: &'a Path,
}

impl<'a> Globs<'a> {
    pub fn new(patterns: &'a [String], workdir: &'a Path) -> Self {
        let read = patterns.iter().filter_map(|it| Some((it.as_str(), Glob::new(it).ok()?)));
        let (excluded, included): (Vec<_>, _) = read.partition(|(pattern, _)| pattern.starts_with(EXCEPT));
        Self { included, excluded: excluded.into_iter().map(|(_, glob)| glob).collect(), workdir }
    }

    /// Git's own folder and Python's bytecode change whenever the tests are run or committed.
    pub fn excludes(&self, path: &Path) -> bool {
        let is_bytecode = path.extension().is_some_and(|it| it == "pyc")
            && path.parent().is_some_and(|folder| folder.ends_with("__pycache__"));
        is_bytecode || path.ends_with(".git") || self.excluded.iter().any(|it| it.matches(self.workdir, path))
    }
}

/// A child's patterns: its parent's, which go on meaning the same files in a subfolder, and then its own.
/// It cannot make an exception to its parent's.
pub fn inherit(parents: &[String], parents_workdir: &Path, own: &[String], workdir: &Path) -> Vec<String> {
    let up = "../".repeat(workdir.strip_prefix(parents_workdir).map_or(0, |rest| rest.iter().count()));
    let moved = parents.iter().map(|pattern| {
        let (mark, glob) = pattern.split_at(usize::from(pattern.starts_with(EXCEPT)));
        if glob.starts_with('/') { pattern.clone() } else { format!("{mark}{up}{glob}") }
    });
    let mut all: Vec<_> = moved.collect();
    for pattern in own.iter().filter(|it| parents.is_empty() || !it.starts_with(EXCEPT)) {
        if !all.contains(pattern) {
            all.push(pattern.clone());
        }
    }
    all
}

/// What is compared of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fingerprint {
    /// Its content and its permission bits.
    File(Digest, u32),
    /// Where it points, and the content of the file there, if that is one.
    Link(String, Option<Digest>),
    /// A pipe, a socket, a device, or what cannot be read.
    Other,
}

/// The files that match one pattern, by their paths from the working directory.
pub type Fingerprints = BTreeMap<String, Fingerprint>;

/// What a scan found for each pattern.
pub type Scan = BTreeMap<String, Arc<Fingerprints>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub enum ProtectEvent {
    /// The files of patterns that had no baseline.
    Recorded {
        files: Scan,
    },
    Unchanged,
}

/// No rewind undoes it, and a fork keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    /// By pattern. One that `resume` adds begins then.
    baselines: BTreeMap<String, Baseline>,
    /// The files have been found unchanged since the answer was given and its latest check ran.
    is_verified: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Baseline {
    files: Arc<Fingerprints>,
    /// The worktree at that time.
    snapshot: Option<SnapshotId>,
}

impl State {
    pub fn protected(&self) -> Globs<'_> {
        Globs::new(&self.settings.protect, &self.settings.workdir)
    }

    /// The snapshot of the worktree against which the files of `pattern` count as changed.
    pub fn protected_since(&self, pattern: &str) -> Option<&SnapshotId> {
        let own = self.protection.baselines.get(pattern).and_then(|baseline| baseline.snapshot.as_ref());
        own.or(self.lifecycle.history.first_files.as_ref())
    }

    fn lacks_baseline(&self) -> bool {
        let is_known = |it: &String| it.starts_with(EXCEPT) || self.protection.baselines.contains_key(it);
        !self.settings.protect.iter().all(is_known)
    }
}

/// Before any work of the task's own.
pub(crate) fn record_baseline(state: &State) -> Option<Step> {
    state.lacks_baseline().then(|| Effect::ScanProtected.into())
}

/// Before each check, since a weakened one could put itself back, and after the last.
pub(crate) fn verify(state: &State) -> Option<Step> {
    (!state.settings.protect.is_empty() && !state.protection.is_verified)
        .then(|| Effect::ScanProtected.into())
}

/// The event that answers [`Effect::ScanProtected`]. The error is why the scan could not be finished.
pub fn scanned(state: &State, scan: Result<Scan, String>) -> Event {
    let issue = match (scan, state.lacks_baseline()) {
        (Ok(mut files), true) => {
            files.retain(|pattern, _| !state.protection.baselines.contains_key(pattern));
            return Event::Protect(ProtectEvent::Recorded { files });
        }
        (Err(cause), true) => {
            let reason = format!("{cause}; name fewer files with `resume --protect none --protect GLOB`");
            return Event::blocked(BlockKind::Error, reason);
        }
        (Ok(scan), false) => match differences(state, &scan) {
            changes if changes.is_empty() => return Event::Protect(ProtectEvent::Unchanged),
            changes => format!(
                "Protected files differ from the task's start: {}.\nPut them back as they were, and do the \
                 job without changing them.",
                some_of(changes)
            ),
        },
        (Err(cause), false) => format!("The protected files cannot be compared: {cause}."),
    };
    let mut issues = vec![issue];
    if let Some(Phase::Validating(candidate)) = state.conversation.turn.as_ref().map(|turn| &turn.phase) {
        issues.extend(candidate.checking.issues.iter().cloned());
    }
    Event::Validated { subject: Subject::Answer, verdict: Verdict::from_issues(issues), usage: None }
}

/// The first few, and how many more there are.
pub fn some_of(files: BTreeSet<String>) -> String {
    let shown: Vec<_> = files.iter().take(MAX_NAMED_FILES).map(|file| clip(file, 300)).collect();
    match files.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn differences(state: &State, scan: &Scan) -> BTreeSet<String> {
    let (globs, mut changes) = (state.protected(), BTreeSet::new());
    for (pattern, now) in scan {
        let Some(Baseline { files: then, .. }) = state.protection.baselines.get(pattern) else { continue };
        for path in then.keys().chain(now.keys()) {
            let how = match (then.get(path), now.get(path)) {
                (was, is) if was == is => continue,
                // An exception that came after the baseline.
                (_, None) if globs.excludes(&state.settings.workdir.join(path)) => continue,
                (_, None) => "deleted".to_owned(),
                (None, _) => "added".to_owned(),
                (Some(Fingerprint::File(was, mode)), Some(Fingerprint::File(is, _))) if was == is => {
                    format!("its mode was {mode:o}")
                }
                _ => "changed".to_owned(),
            };
            changes.insert(format!("{} ({how})", path.replace(char::is_control, "\u{fffd}")));
        }
    }
    changes
}

/// What any event means for the protection. `state` is as it was before the event.
pub(crate) fn follow(state: &mut State, event: &Event) {
    let is_validating =
        state.conversation.turn.as_ref().is_some_and(|turn| matches!(turn.phase, Phase::Validating(_)));
    let protection = &mut state.protection;
    match event {
        Event::Protect(ProtectEvent::Recorded { files }) => {
            for (pattern, files) in files {
                let snapshot = state.conversation.worktree.files.clone();
                protection.baselines.insert(pattern.clone(), Baseline { files: files.clone(), snapshot });
            }
        }
        Event::Protect(ProtectEvent::Unchanged) => protection.is_verified = true,
        Event::CommandStarted { purpose: Purpose::Check(_) } | Event::Resumed(_) => {
            protection.is_verified = false
        }
        _ => protection.is_verified &= is_validating,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_what_is_under_a_folder_that_it_matches() {
        for (pattern, path, is_match) in [
            ("tests/**", "/w/tests/a/b.rs", true),
            ("tests", "/w/tests/a/b.rs", true),
            ("./tests/", "/w/tests/.hidden", true),
            ("tests/*", "/w/tests/a/b.rs", true),
            ("tests/*.rs", "/w/tests/a/b.rs", false),
            ("**/*.rs", "/w/b.rs", true),
            ("*.rs", "/w/src/b.rs", false),
            ("tests", "/w/tests2/b.rs", false),
            ("../tests/**", "/tests/b.rs", true),
        ] {
            assert_eq!(
                Glob::new(pattern).unwrap().matches("/w".as_ref(), path.as_ref()),
                is_match,
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_child_in_a_subfolder_protects_the_same_files_and_makes_no_exception() {
        let (parents, own) = (["tests/**", "!tests/out"].map(String::from), ["!*", "a"].map(String::from));
        let all = inherit(&parents, "/w".as_ref(), &own, "/w/src/x".as_ref());
        assert_eq!(all, ["../../tests/**", "!../../tests/out", "a"]);
    }
}
