//! The steps by which one task lands.

use std::{path::Path, sync::atomic::Ordering, time::Duration};

use basis_tasks_core::{Agent, Outcome, SandboxMode, State, TaskId, TaskState};
use basis_tasks_repo::{self as repo, Checkout, Commits, Git, Hooks, Merge, Style, Target, Work, Worktree};

use super::{
    MergeOptions, MergeProgress, Merged,
    commands::{Commands, remove_trial},
    protected,
};
use crate::tasks::history::merge;
use crate::{
    Error, Message, Replied, Result, Tasks, dependencies,
    tasks::history::{FileChange, files::spec_of, travel::not_made_yet},
};

/// How often a merge starts over because the branch has moved.
const MAX_ATTEMPTS: u32 = 10;
/// How often `--resolve` asks one task.
const MAX_REQUESTS: u32 = 3;
/// How soon a wait for the task's answer notices [`MergeOptions::stop`].
const STOP_POLL: Duration = Duration::from_millis(500);

pub(super) struct Queue<'a> {
    tasks: &'a Tasks,
    options: &'a MergeOptions,
    progress: &'a dyn Fn(&TaskId, MergeProgress<'_>),
    /// Found for the first task that can be merged at all.
    target: Option<Target>,
    /// A hook that a sandboxed task of this queue has changed.
    changed_hook: Option<String>,
    /// The tasks that did not land.
    pub left: Vec<TaskId>,
}

/// Why a task did not land.
enum Obstacle {
    /// The task could put it right.
    Fixable(Error),
    Other(Error),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<repo::Error> for Obstacle {
    fn from(error: repo::Error) -> Self {
        use repo::Error::{Conflict, Markers, Unfinished, Unresolved};
        match error {
            Conflict(_) | Markers(_) | Unfinished { .. } | Unresolved(_) => Self::Fixable(error.into()),
            _ => Self::Other(error.into()),
        }
    }
}

impl<'a> Queue<'a> {
    pub fn new(
        tasks: &'a Tasks,
        options: &'a MergeOptions,
        progress: &'a dyn Fn(&TaskId, MergeProgress<'_>),
    ) -> Self {
        Self { tasks, options, progress, target: None, changed_hook: None, left: Vec::new() }
    }

    /// A task has the work of those that it came after, and would land it for them.
    fn require_predecessors_landed(&self, task: &TaskId) -> Result<()> {
        self.options.require_going()?;
        let before = dependencies::with_predecessors(&*self.tasks.store, task);
        match self.left.iter().find(|left| *left != task && before.contains(left)) {
            Some(left) => Err(Error::refused(format!("it came after task {left}, which did not land"))
                .with_hint("put that right, then merge both again")),
            None => Ok(()),
        }
    }

    pub fn land(&mut self, task: &TaskId) -> Result<Merged> {
        self.require_predecessors_landed(task)?;
        // The answer to a request says how a conflict was resolved, and not what the work is.
        let mut answer = None;
        let mut requests = 0;
        loop {
            self.options.require_going()?;
            match self.try_to_land(task, &mut answer) {
                Ok(merged) => return Ok(merged),
                Err(Obstacle::Fixable(error)) if self.options.resolve && requests < MAX_REQUESTS => {
                    requests += 1;
                    self.ask_to_resolve(task, error)?;
                }
                Err(Obstacle::Fixable(error) | Obstacle::Other(error)) => {
                    return self.options.require_going().and(Err(error));
                }
            }
        }
    }

    fn try_to_land(&mut self, task: &TaskId, answer: &mut Option<String>) -> Result<Merged, Obstacle> {
        let Self { tasks, options, progress, .. } = *self;
        let idle = tasks.hold_idle(task)?;
        let state = &idle.state;
        tasks.require_still_worktree(state)?;
        let worktree = tasks.worktree(state)?;
        state.lifecycle.history.first_files.as_ref().ok_or_else(not_made_yet)?;
        if let Some(hook) = self.changed_hook.as_ref().filter(|_| !options.no_verify) {
            let error = Error::refused(format!("a sandboxed task has just changed your git hook {hook}"));
            return Err(error.with_hint("read the change, then merge again").into());
        }
        let target = match &mut self.target {
            Some(target) => target,
            none => none.insert(find_target(tasks, options)?),
        };
        let answer = answer.get_or_insert_with(|| merge::answer_of(state));
        let unlanded = worktree.unlanded_sources(&target.tip()?);
        // One that has been removed has no checks left to run.
        let load = |id: &String| Some(tasks.store.load(&id.parse().ok()?).ok()?.0);
        let sources = &unlanded.iter().filter_map(load).collect::<Vec<_>>();
        let landing = Landing { tasks, options, progress, state, sources, worktree: &worktree, answer };
        let work = worktree.work()?;
        for source in &unlanded {
            landing.warn(&format!("it started from the work of task {source}, which lands with it"));
        }
        landing.require_sound(&work)?;
        for _ in 0..MAX_ATTEMPTS {
            let merge = Merge::plan(&worktree, &work, target)?;
            let inherited = protected::inherited_refusal(state, sources, &worktree, &work, &merge)?;
            let own = protected::refusal(state, &worktree, &work, &merge)?;
            match inherited.map(Obstacle::Other).or(own.map(Obstacle::Fixable)) {
                Some(Obstacle::Fixable(error) | Obstacle::Other(error)) if options.force => {
                    landing.warn(&format!("{error}; they land because of --force"))
                }
                Some(obstacle) => return Err(obstacle),
                None => {}
            }
            if let Some(merged) = landing.attempt(&merge, target)? {
                self.changed_hook = landing.conclude(&merged, target).unwrap_or_else(|error| {
                    landing.warn(&format!("the work has landed, but your hooks could not be found: {error}"));
                    None
                });
                let files = FileChange::between(&worktree, &merge.ours, &merged.commit)?;
                return Ok(Merged { branch: merged.branch, commit: merged.commit.to_string(), files });
            }
            landing.step(&format!("{} has moved, so starting over", target.branch()));
        }
        Err(repo::Error::BranchMoved(target.branch().to_owned()).into())
    }

    /// Returns once the task has answered. If it cannot, the error is `obstacle` with the reason.
    fn ask_to_resolve(&self, task: &TaskId, obstacle: Error) -> Result<()> {
        let (state, _) = self.tasks.store.load(task)?;
        let Some(target) = &self.target else { return Err(obstacle) };
        if !has_conversation(&state) || state.is_halted() {
            let hint =
                "--resolve needs a task that takes requests and is not stopped; put it right in the worktree";
            return Err(obstacle.with_hint(hint));
        }
        let request = format!(
            "Your work could not be merged into the branch {}: {obstacle}\n\n\
             Resolve any conflict that is open in your working directory, and commit your work. Then run \
             `git merge {}`, resolve its conflicts so that the intent of both sides is kept, see that the \
             checks pass without weakening them, and commit.",
            target.branch(),
            target.tip()?
        );
        (self.progress)(task, MergeProgress::Step(&format!("asking the task to resolve this: {obstacle}")));
        let id = self.tasks.send(task, Message::new(request.replace('\0', "")))?;
        let what = loop {
            self.options.require_going()?;
            match self.tasks.wait_for_message(task, &id, Some(STOP_POLL))? {
                Replied::TimedOut => {}
                Replied::Outcome(Outcome::Answered(_)) => {
                    // Its agent still has to write the last snapshot and leave.
                    return self.tasks.wait(task, None).map(drop);
                }
                Replied::Outcome(_) => break "failed".to_owned(),
                Replied::NeedsPerson(status) => break format!("is {}", status.state),
            }
        };
        Err(obstacle.with_hint(format!(
            "the task was asked to resolve it, and {what}: see `basis-tasks status {task}`"
        )))
    }
}

/// Whether a request in words can go to the task. A shell would run it, and a listener forgets its work.
fn has_conversation(state: &State) -> bool {
    matches!(state.settings.agent, Agent::Builtin | Agent::Outside(_)) && !state.settings.listener
}

fn find_target(tasks: &Tasks, options: &MergeOptions) -> repo::Result<Target> {
    let git = Git::new(&tasks.env);
    let checkout = Checkout::find(&git, &options.folder)?;
    match &options.branch {
        Some(name) => Target::new_branch(&git, &checkout, name),
        None => Target::current(&git, &checkout),
    }
}

impl MergeOptions {
    fn require_going(&self) -> Result<()> {
        if !self.stop.load(Ordering::Relaxed) {
            return Ok(());
        }
        Err(Error::refused("the merge was interrupted").with_hint("merge it again"))
    }
}

/// One task on its way to the branch, while its lock is held.
struct Landing<'a> {
    tasks: &'a Tasks,
    options: &'a MergeOptions,
    progress: &'a dyn Fn(&TaskId, MergeProgress<'_>),
    state: &'a State,
    /// The tasks that it came after, whose work lands with it and so must pass their checks too.
    sources: &'a [State],
    worktree: &'a Worktree,
    answer: &'a str,
}

#[derive(PartialEq)]
struct Check<'a> {
    command: &'a str,
    /// From the top of the worktree.
    folder: &'a Path,
}

impl Landing<'_> {
    fn step(&self, text: &str) {
        (self.progress)(&self.state.task.id, MergeProgress::Step(text));
    }

    fn warn(&self, text: &str) {
        (self.progress)(&self.state.task.id, MergeProgress::Warning(text));
    }

    /// Refuses what is known to be wrong before any merge, and warns of the rest.
    fn require_sound(&self, work: &Work) -> Result<()> {
        for state in self.sources.iter().chain([self.state]) {
            let (task, current) = (&state.task.id, state.task_state(false, state.time));
            if current == TaskState::Done {
                continue;
            }
            let failure = state.conversation.validation.as_ref().filter(|verdict| !verdict.passed);
            if let Some(verdict) = failure.filter(|_| !self.options.force) {
                let cause = format!("task {task} is {current}, and has not passed its own check");
                let error = Error::refused(format!("{cause}: {}", verdict.summary()));
                return Err(error.with_hint(format!(
                    "`basis-tasks status {task}` says how to go on; --force lands it as it is"
                )));
            }
            let who = if *task == self.state.task.id { "it".to_owned() } else { format!("task {task}") };
            self.warn(&format!("{who} is {current}, not done, so its work may be incomplete"));
        }
        match self.worktree.require_no_submodule_work(work) {
            Err(error @ repo::Error::SubmoduleWork(_)) if self.options.force => {
                self.warn(&format!("{error}; they stay in the worktree"));
            }
            Err(error @ repo::Error::SubmoduleWork(_)) => {
                let hint = format!("{}; --force lands the rest", error.hint());
                return Err(Error::from(error).with_hint(hint));
            }
            other => other?,
        }
        if let Some(left_out) = &work.left_out {
            self.warn(&format!("this is not merged, and stays in the worktree: {left_out}"));
        }
        Ok(())
    }

    /// Each once, in the order of the work.
    fn checks(&self) -> Result<Vec<Check<'_>>> {
        let of_tasks = self.sources.iter().chain([self.state]);
        let of_tasks = of_tasks.flat_map(|state| state.answer_checks().iter().map(move |it| (state, it)));
        let mut checks = Vec::new();
        for (state, command) in of_tasks.chain(self.options.checks.iter().map(|it| (self.state, it))) {
            let folder = state.settings.workdir.strip_prefix(&spec_of(state)?.root).unwrap_or("".as_ref());
            let check = Check { command, folder };
            if !checks.contains(&check) {
                checks.push(check);
            }
        }
        Ok(checks)
    }

    /// `None` if the branch has moved meanwhile.
    fn attempt(&self, merge: &Merge<'_>, target: &mut Target) -> Result<Option<repo::Merged>, Obstacle> {
        let branch = target.branch().to_owned();
        let unmoved = |commit| Some(repo::Merged { branch, commit, changes: Vec::new() });
        if merge.changes.is_empty() {
            return Ok(unmoved(merge.ours.clone()));
        }
        let mut checks = self.checks()?;
        if !self.options.force {
            merge.require_no_markers()?;
        } else if !std::mem::take(&mut checks).is_empty() {
            self.warn("its checks were not run, because of --force");
        }
        match merge.require_none_ignored() {
            Err(error @ repo::Error::Ignored(_)) if self.options.force => {
                self.warn(&format!("{error}; they land because of --force"));
            }
            other => other?,
        }
        let style = merge::style(self.state, self.answer, self.options, merge)?;
        let mut commits = merge.commit(&style, None)?;
        let hooks = if self.options.no_verify { None } else { target.commit_hooks()? };
        if hooks.is_some() || !checks.is_empty() {
            let clear = || remove_trial(&self.tasks.store.paths(&self.state.task.id), self.worktree);
            clear()?;
            let tried = self.try_out(merge, &style, commits, hooks.as_deref(), &checks);
            let cleared = clear();
            commits = tried?;
            cleared?;
        }
        self.options.require_going()?;
        if self.options.dry_run {
            merge.assume(&commits, target)?;
            return Ok(unmoved(commits.tip));
        }
        Ok(merge.land(&commits, target)?)
    }

    /// Runs the setup, the hooks and the checks on the merged result. Returns the commits that passed.
    fn try_out(
        &self,
        merge: &Merge<'_>,
        style: &Style,
        mut commits: Commits,
        hooks: Option<&Path>,
        checks: &[Check<'_>],
    ) -> Result<Commits, Obstacle> {
        self.step("checking out the merged result");
        let trial = self.worktree.trial();
        trial.recreate(&commits.tip)?;
        let commands = Commands::new(self.tasks, self.state, &trial, &self.options.stop)?;
        let failed = |what: &str, command: &str, output: String| {
            let error =
                Error::refused(format!("the {what} `{command}` failed on the merged result:\n{output}"));
            let hint = "--resolve hands this to the task, and --force lands the work in spite of it";
            Obstacle::Fixable(error.with_hint(hint))
        };
        let setup = &spec_of(self.state)?.setup;
        if let Some(setup) = setup {
            self.step(&format!("running the setup `{setup}`"));
            if let Some(output) = commands.run_setup(setup)?.filter(|_| !self.options.force) {
                return Err(failed("setup", setup, output));
            }
        }
        let run = |words: &[&str], input: Option<&str>| commands.run_git(words, input);
        if let Some(folder) = hooks {
            self.step("running your git hooks");
            commits = merge.commit(style, Some(&Hooks { trial: &trial, folder, run: &run }))?;
        }
        // The checks must see the files that land, and not what the setup or a hook has made of them.
        if setup.is_some() || hooks.is_some() {
            repo::reset_trial(&run, &commits.tip)?;
        }
        for Check { command, folder } in checks {
            self.step(&format!("running the check `{command}`"));
            if let Some(output) = commands.run_check(command, folder)? {
                return Err(failed("check", command, output));
            }
        }
        Ok(commits)
    }

    /// What follows the move of the branch. Returns a hook that a sandboxed task has changed.
    fn conclude(&self, merged: &repo::Merged, target: &Target) -> Result<Option<String>> {
        if merged.changes.is_empty() {
            return Ok(None);
        }
        let is_sandboxed = self.state.settings.policy.sandbox != SandboxMode::Off;
        if !self.options.no_verify && target.has_post_merge_hook()? {
            if is_sandboxed {
                self.warn("your post-merge hook was not run, since it could run this task's files outside its sandbox");
            } else if let Err(error) = target.run_post_merge_hook(self.options.squash) {
                self.warn(&format!("the work has landed, but your post-merge hook failed: {error}"));
            }
        }
        let hook = target.changed_hook(&merged.changes)?.filter(|_| is_sandboxed);
        let hook = hook.map(|path| path.display().to_string());
        Ok(hook.inspect(|hook| {
            self.warn(&format!("it has changed your git hook {hook}; read that before you commit"))
        }))
    }
}
