//! A line of progress at a terminal while a verb waits, and Ctrl+C.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use basis_tasks_runtime::{Status, TaskId};
use signal_hook::{consts::SIGINT, iterator::Signals};

use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, activity, now, one_line, output, progress, totals},
};

/// Also the time before the first line, so a quick answer shows none.
const REDRAW: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

/// From now on, Ctrl+C says `farewell` and exits. It never touches a task.
pub fn exit_on_ctrl_c(farewell: String) {
    // Without a handler the signal still ends us, and a shell shows the same code.
    let Ok(mut signals) = Signals::new([SIGINT]) else { return };
    thread::spawn(move || {
        signals.forever().next();
        let _last_writer = io::stderr().lock();
        if Screen::stderr().is_live {
            output::to_stderr(CLEAR_LINE);
        }
        output::note(farewell);
        std::process::exit(Exit::Interrupted.code().into());
    });
}

/// Runs `wait`, and meanwhile shows the first of `tasks` that is at work.
pub fn with_progress<T>(context: &Context, tasks: &[TaskId], wait: impl FnOnce() -> T) -> T {
    exit_on_ctrl_c(match tasks {
        [task] => format!("Task {task} goes on. To stop it: {}", context.command("pause", task)),
        _ => "The tasks go on.".to_owned(),
    });
    if !Screen::stderr().is_live {
        return wait();
    }
    let (waiting, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let mut statuses = tasks.iter().filter_map(|task| context.tasks.status(task).ok());
                let line = statuses.find(|status| status.state.is_working()).map(|status| line(&status));
                output::to_stderr(&format!("{CLEAR_LINE}{}", line.unwrap_or_default()));
            }
            output::to_stderr(CLEAR_LINE);
        });
        let outcome = wait();
        drop(waiting);
        outcome
    })
}

/// One column short of the terminal, so that it never wraps.
fn line(status: &Status) -> String {
    let name = status.name.as_deref().unwrap_or(status.id.as_str());
    let doing = format!("{name}: {}", activity(status, now()));
    let parts: Vec<_> =
        [doing].into_iter().chain(status.progress.as_ref().map(progress)).chain(totals(status)).collect();
    one_line(&parts.join(" · "), Screen::stderr().columns.unwrap_or(80).saturating_sub(1))
}
