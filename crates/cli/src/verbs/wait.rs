use basis_tasks_runtime::{Span, TaskState, Waited};

use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::output,
    waiting::{Reply, explain, tell_failure, tell_timeout, with_progress},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks wait nightly > report.md
  basis-tasks wait build lint docs --timeout 30m
  basis-tasks wait triage --message alert-1042";

/// Wait until nothing is left to do, and print the last answer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<String>,
    /// Wait only for this message, and print its reply; the prompt's id is prompt
    #[arg(long, value_name = "ID")]
    message: Option<String>,
    /// Stop waiting after this long, with exit code 124; the task goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (tasks, timeout) = (context.find_all(&self.tasks)?, self.timeout.map(Into::into));
        if let Some(message) = self.message {
            let [task] = &tasks[..] else {
                return Err(Refused("--message is for one task; name only that one".into()).into());
            };
            return Reply::wait(context, task, &message.into(), timeout)?.print(context);
        }
        let all = with_progress(context, &tasks, || context.tasks.wait_all(&tasks, timeout))?;
        let mut exit = Exit::Done;
        for waited in &all {
            if tasks.len() > 1 && !context.json {
                output::note(format!(
                    "== {}",
                    waited.status.name.as_deref().unwrap_or(waited.status.id.as_str())
                ));
            }
            if let (TaskState::Done, Some(answer), false) =
                (waited.status.state, &waited.status.answer, context.json)
            {
                output::answer(answer)?;
            }
            exit = exit.max(conclude(context, waited));
        }
        context.print_each(&self.tasks, &all.iter().map(|waited| &waited.status).collect::<Vec<_>>())?;
        Ok(exit)
    }
}

/// Says on standard error what kept a wait from ending well, and gives its exit code.
pub fn conclude(context: &Context, waited: &Waited) -> Exit {
    let status = &waited.status;
    let is_told_below =
        |cause: &String| status.reason.as_ref() == Some(cause) || status.state == TaskState::Cancelled;
    if let Some((message, cause)) = waited.failure.as_ref().filter(|(_, cause)| !is_told_below(cause)) {
        tell_failure(&status.id, message, cause);
    }
    if waited.timed_out {
        return tell_timeout(context, &status.id);
    }
    match explain(context, status) {
        Exit::Done if waited.failure.is_some() => Exit::Failed,
        exit => exit,
    }
}
