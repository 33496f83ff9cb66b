mod prompt;
mod session;

use std::io::{self, IsTerminal};

use anyhow::{Context as _, Result};
use basis_tasks_runtime::{Decision, Filter, MessageId, TakenUp, TaskId, TaskState};

use self::session::{Left, Session};
use super::{list::table, wait::conclude};
use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::{Tone, activity, harmless, now, output},
    view::{
        Console, Keyboard, Surface, Transcript,
        recovery::{Tense, sentences},
    },
    waiting::explain,
};

const EXAMPLES: &str = "\
At a terminal, typed lines are sent as messages, and approvals and questions are settled in place.
Ctrl+D detaches. Ctrl+C pauses, and a second one ends the running command too.
Elsewhere the conversation goes to standard error, and it ends as `wait` does.

Examples:
  basis-tasks attach nightly
  basis-tasks attach nightly --dry-run
  basis-tasks attach nightly > answer.md";

/// Take a task up: recover or resume it, and follow it live
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Default: the one unfinished task of this folder
    task: Option<String>,
    /// Only tell how it would be recovered
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let task = match &self.task {
            Some(task) => context.tasks.find(task)?,
            None => the_one_here(context)?,
        };
        if self.dry_run {
            return dry_run(context, &task);
        }
        let (tasks, id) = (context.tasks.clone(), task.clone());
        let waited = match stay(context, &task, move || tasks.wait(&id, None))? {
            Ok(waited) => waited?,
            Err(exit) => return Ok(exit),
        };
        let is_in_sight = io::stdout().is_terminal() && io::stderr().is_terminal();
        match &waited.status.answer {
            _ if context.json => output::json(&waited.status)?,
            Some(answer) if waited.status.state == TaskState::Done && !is_in_sight => output::answer(answer)?,
            _ => {}
        }
        Ok(conclude(context, &waited))
    }
}

/// For `spawn --attach`. Gives an exit code if the person left, and none once the prompt's outcome can be told.
pub fn to_prompt(context: &Context, task: &TaskId) -> Result<Option<Exit>> {
    let (tasks, id) = (context.tasks.clone(), task.clone());
    Ok(stay(context, task, move || tasks.wait_for_message(&id, &MessageId::prompt(), None))?.err())
}

/// For `top`, whose console it borrows. Returns when the person leaves.
pub fn visit(context: &Context, task: &TaskId, console: &Console) -> Result<()> {
    take_up(context, task, console)?.run::<()>(None).map(drop)
}

pub fn keyboard(context: &Context) -> Keyboard {
    if context.json { Keyboard::None } else { Keyboard::detect() }
}

/// Shows the task until `wait` returns or, if somebody is at the keyboard, until they leave with an exit code.
fn stay<T: Send + 'static>(
    context: &Context,
    task: &TaskId,
    wait: impl FnOnce() -> T + Send + 'static,
) -> Result<Result<T, Exit>> {
    let keyboard = keyboard(context);
    let console = Console::open(keyboard, Surface::Inline).context("cannot set up the terminal")?;
    let session = take_up(context, task, &console)?;
    let waited = (keyboard == Keyboard::None).then(|| console.later(wait)).transpose()?;
    let left = session.run(waited.as_ref())?;
    drop(console);
    Ok(match left {
        Left::Over(waited) => Ok(waited),
        Left::Cancelled => Err(Exit::Failed),
        Left::Detached => {
            output::note(format!("Detached. To come back: {}", context.command("attach", task)));
            Err(Exit::Done)
        }
        Left::Interrupted(status) => {
            explain(context, &status);
            Err(Exit::Interrupted)
        }
    })
}

fn take_up<'a>(context: &'a Context, task: &'a TaskId, console: &'a Console) -> Result<Session<'a>> {
    let taken = context.tasks.take_up(task)?;
    let mut session = Session::new(context, task, console)?;
    introduce(&mut session.transcript, &taken);
    if matches!(taken.before.state, TaskState::Crashed | TaskState::Paused | TaskState::Blocked) {
        for change in context.tasks.drift(task)? {
            session
                .transcript
                .note(Tone::Warning, &format!("The task keeps its recorded settings, but: {change}"));
        }
    }
    Ok(session)
}

/// A recovery is told where the log records it, so that what is said is what was done.
fn introduce(transcript: &mut Transcript, TakenUp { before, recovery, .. }: &TakenUp) {
    let name = before.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let found = match recovery {
        None => "An agent is at work, so there is nothing to recover.".to_owned(),
        Some(recovery) if recovery.decision == Decision::None => sentences(recovery, Tense::Done).concat(),
        Some(_) => "No agent was at work on its open turn.".to_owned(),
    };
    transcript.note(Tone::Faint, &format!("Task {}{name}: {}. {found}", before.id, activity(before, now())));
}

fn dry_run(context: &Context, task: &TaskId) -> Result<Exit> {
    let recovery = context.tasks.recovery(task)?;
    if context.json {
        output::json(&recovery)?;
    } else {
        if context.tasks.status(task)?.places.pid.is_some() {
            output::note("An agent is at work, so nothing needs recovery. If it died now:");
        }
        output::line(harmless(&sentences(&recovery, Tense::Would).join("\n")))?;
    }
    Ok(Exit::Done)
}

/// Children do not count, unless their parent is no choice.
fn the_one_here(context: &Context) -> Result<TaskId> {
    let mut here = Filter::default();
    here.folder = Some(".".into());
    let mut choices = context.tasks.list(&here)?;
    choices.retain(|task| !task.state.is_finished());
    let ids: Vec<_> = choices.iter().map(|task| task.id.clone()).collect();
    choices.retain(|task| task.parent.as_ref().is_none_or(|parent| !ids.contains(parent)));
    let problem = match &choices[..] {
        [task] => return Ok(task.id.clone()),
        [] => "this folder has no unfinished task; name a task, which `basis-tasks list` shows",
        _ => {
            output::to_stderr(&format!("{}\n", table(&choices)));
            "this folder has several unfinished tasks; name one of those above"
        }
    };
    Err(Refused(problem.to_owned()).into())
}
