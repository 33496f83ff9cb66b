//! Bringing the work in worktrees to a person's branch, one task after another.

mod commands;
mod protected;
mod queue;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use basis_tasks_core::{Agent, State, TaskId, TaskState, clip};
use basis_tasks_repo::{Change, ChangeKind, Merge, Style};
pub(super) use commands::remove_trial;
use queue::Queue;
use serde::Serialize;

use super::{FileChange, files::spec_of};
use crate::{Error, Result, Tasks, dependencies};

/// What a merge did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Merged {
    pub branch: String,
    /// The branch's tip after the merge.
    pub commit: String,
    /// Empty if the branch had the work already.
    pub files: Vec<FileChange>,
}

/// How [`Tasks::merge_all`] lands work.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MergeOptions {
    /// A folder of the checkout that gets the work.
    pub folder: PathBuf,
    /// For the commit of what the task left uncommitted, or for the squashed one. It needs a single task.
    pub message: Option<String>,
    /// Commands that must pass on each merged result, after the task's own checks.
    pub checks: Vec<String>,
    /// Make one commit for each task.
    pub squash: bool,
    /// Run no check, and land in spite of conflict markers, ignored files and work left in a submodule.
    pub force: bool,
    /// Run no git hook.
    pub no_verify: bool,
    /// Hand a conflict or a failed check to the task, wait for its answer, and try again.
    pub resolve: bool,
    /// Do all but move the branch.
    pub dry_run: bool,
    /// Land on this new branch, and leave the current one alone.
    pub branch: Option<String>,
    /// Setting it ends the command that runs, and leaves the tasks that have not landed.
    pub stop: Arc<AtomicBool>,
}

impl MergeOptions {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }

    fn validate(&self, tasks: usize) -> Result<()> {
        let is_blank = |text: &String| text.trim().is_empty();
        Err(Error::refused(match &self.message {
            Some(message) if is_blank(message) => {
                "the commit message is blank; give one, or leave --message out"
            }
            Some(_) if tasks > 1 => "--message is for one task; merge them one at a time, or leave it out",
            _ if self.checks.iter().any(is_blank) => "a check is blank; give a command, or leave --check out",
            _ if self.dry_run && self.resolve => "--resolve sets the task to work; leave it or --dry-run out",
            _ => return Ok(()),
        }))
    }
}

/// What [`Tasks::merge_all`] tells of a task as it goes.
#[derive(Debug)]
#[non_exhaustive]
pub enum MergeProgress<'a> {
    /// What it does next, such as "running the check `make test`".
    Step(&'a str),
    Warning(&'a str),
    /// The task has landed, or has been left.
    Ended(&'a Result<Merged>),
}

impl Tasks {
    /// [`merge_all`](Self::merge_all) for one task, into the current branch of the checkout at `folder`.
    ///
    /// What the task left uncommitted becomes one commit, with `message` or else one from its answer.
    /// On a conflict nothing changes, and the error names the files.
    pub fn merge(&self, task: &TaskId, folder: &Path, message: Option<&str>) -> Result<Merged> {
        let options = MergeOptions { message: message.map(str::to_owned), ..MergeOptions::new(folder) };
        options.validate(1)?;
        Queue::new(self, &options, &|_, _| {}).land(task)
    }

    /// Lands the work of tasks that are not working, in order, and returns the outcome of each.
    ///
    /// Each merged result must first pass the person's git hooks and the task's checks, apart from the
    /// checkout. A task that does not land changes nothing, and holds up only those that came
    /// [`after`](crate::Spawn::after) it. Those land after it, wherever they are in `tasks`.
    ///
    /// A batch or a workflow stands for the tasks of [`with_worktrees`](Self::with_worktrees), each with an
    /// outcome of its own, which `progress` names. Of those, one that is not done is left.
    pub fn merge_all(
        &self,
        tasks: &[TaskId],
        options: &MergeOptions,
        progress: impl Fn(&TaskId, MergeProgress<'_>),
    ) -> Result<Vec<Result<Merged>>> {
        Ok(self.merge_named(tasks, options, progress)?.into_iter().map(|(_, outcome)| outcome).collect())
    }

    pub(crate) fn merge_named(
        &self,
        tasks: &[TaskId],
        options: &MergeOptions,
        progress: impl Fn(&TaskId, MergeProgress<'_>),
    ) -> Result<Vec<(TaskId, Result<Merged>)>> {
        let mut reached = Vec::new();
        for task in tasks {
            // What keeps a task from being read is its outcome, below.
            for part in self.with_worktrees(task).unwrap_or_else(|_| vec![task.clone()]) {
                if !reached.contains(&part) {
                    reached.push(part);
                }
            }
        }
        options.validate(reached.len())?;
        let mut queue = Queue::new(self, options, &progress);
        let mut outcomes = BTreeMap::new();
        for at in dependencies::in_order(&*self.store, &reached) {
            let task = &reached[at];
            let is_wanted = if tasks.contains(task) { Ok(()) } else { self.require_done(task) };
            let outcome = is_wanted.and_then(|()| queue.land(task));
            queue.left.extend(outcome.is_err().then(|| task.clone()));
            progress(task, MergeProgress::Ended(&outcome));
            outcomes.insert(at, (task.clone(), outcome));
        }
        Ok(outcomes.into_values().collect())
    }

    /// Unfinished work lands only if a person names its task.
    fn require_done(&self, task: &TaskId) -> Result<()> {
        match self.status(task)?.state {
            TaskState::Done => Ok(()),
            state => Err(Error::refused(format!("it is {state}, not done"))
                .with_hint(format!("`basis-tasks merge {task}` takes its work as it is"))),
        }
    }
}

const MAX_SUBJECT_CHARS: usize = 72;
const MAX_BODY_BYTES: usize = 4000;
/// Fewer words, as in "All done", say nothing about the work.
const MIN_SUBJECT_WORDS: usize = 3;

/// The task's own account of its work, or nothing. A command's output is none, nor is an earlier turn's answer.
fn answer_of(state: &State) -> String {
    let is_account = matches!(state.settings.agent, Agent::Builtin | Agent::Outside(_))
        && state.task_state(false, state.time) == TaskState::Done;
    state.conversation.answer.as_deref().filter(|_| is_account).unwrap_or_default().to_owned()
}

fn style(state: &State, answer: &str, options: &MergeOptions, merge: &Merge<'_>) -> Result<Style> {
    let (own, uncommitted) = (merge.messages()?, merge.uncommitted()?);
    let trailed = |text: String| format!("{}\n\nBasis-Task: {}", text.trim_end(), state.task.id);
    let given = options.message.clone();
    let whole = given.clone().unwrap_or_else(|| match &own[..] {
        [only] if uncommitted.is_empty() => only.clone(),
        _ => {
            let subjects: Vec<_> = own.iter().filter_map(|message| message.lines().next()).collect();
            let fallback =
                subjects.first().map_or_else(|| of_files(&merge.changes), |first| (*first).to_owned());
            let list: String = subjects.iter().map(|subject| format!("\n- {subject}")).collect();
            trailed(format!("{}\n{}", of_answer(answer, fallback), clip(&list, MAX_BODY_BYTES)))
        }
    });
    if options.squash {
        return Ok(Style::Squash(whole));
    }
    Ok(Style::Keep {
        uncommitted: given.unwrap_or_else(|| trailed(of_answer(answer, of_files(&uncommitted)))),
        merge: format!(
            "Merge branch '{}': {}",
            spec_of(state)?.branch,
            whole.lines().next().unwrap_or_default()
        ),
    })
}

/// The answer's first telling sentence, or else `fallback`, and then the answer if it says more.
fn of_answer(answer: &str, fallback: String) -> String {
    let answer: String =
        answer.trim().chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).collect();
    let prose = answer.lines().take_while(|line| !line.starts_with("```")).take(10);
    let lines = prose.map(|line| line.trim_start_matches(['#', '-', '*', '>', ' ']).replace("**", ""));
    let tells = |sentence: &&str| {
        sentence.split_whitespace().count() >= MIN_SUBJECT_WORDS && !sentence.ends_with(':')
    };
    let subject = lines
        .filter_map(|line| {
            line.split(". ").flat_map(|it| it.split("! ")).map(str::trim).find(tells).map(shortened)
        })
        .next()
        .unwrap_or(fallback);
    if answer.split_whitespace().count() < MIN_SUBJECT_WORDS || answer.trim_end_matches(['.', '!']) == subject
    {
        return subject;
    }
    format!("{subject}\n\n{}", clip(&answer, MAX_BODY_BYTES))
}

fn shortened(sentence: &str) -> String {
    let sentence = sentence.trim_end_matches(['.', '!']);
    if sentence.chars().count() <= MAX_SUBJECT_CHARS {
        return sentence.to_owned();
    }
    let start: String = sentence.chars().take(MAX_SUBJECT_CHARS - 1).collect();
    format!("{}…", start.rsplit_once(' ').map_or(&*start, |(words, _)| words))
}

fn of_files(changes: &[Change]) -> String {
    let are_all = |kind| changes.iter().all(|change| change.kind == kind);
    let verb = match () {
        () if are_all(ChangeKind::Added) => "Add",
        () if are_all(ChangeKind::Deleted) => "Remove",
        () => "Update",
    };
    let name = |change: &Change| change.path.display().to_string().replace(char::is_control, "?");
    match changes {
        [] => String::new(),
        [only] => format!("{verb} {}", name(only)),
        [one, other] => format!("{verb} {} and {}", name(one), name(other)),
        [first, rest @ ..] => format!("{verb} {} and {} more files", name(first), rest.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subject_is_the_first_sentence_that_tells_something() {
        for (answer, subject) in [
            ("Added the export endpoint.", "Added the export endpoint"),
            ("Done! Fixed the upload bug. It was a race.", "Fixed the upload bug"),
            (
                "## Summary\r\n\r\nHere is what changed:\r\n- **Renamed** the config loader",
                "Renamed the config loader",
            ),
            ("All done.", "Update a"),
            ("```\nlet a = 1;\n```", "Update a"),
            ("", "Update a"),
        ] {
            assert_eq!(of_answer(answer, "Update a".into()).lines().next(), Some(subject), "{answer}");
        }
    }

    #[test]
    fn a_long_sentence_is_cut_at_a_word_and_kept_in_the_body() {
        let answer = "wörter ".repeat(20);
        let expected = format!("{}…\n\n{}", "wörter ".repeat(10).trim_end(), answer.trim_end());
        assert_eq!(of_answer(&answer, String::new()), expected);
    }
}
