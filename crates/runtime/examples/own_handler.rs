//! Runs the agent's loop on the memory store, with a handler that stands in for the model and the shell.

use std::sync::Arc;

use basis_tasks_runtime::{
    BlockKind,
    engine::{Effect, Entry, Event, Finished, Handler, InMemory, Interim, Reply, State},
};

struct Pretend;

impl Handler for Pretend {
    async fn perform(&mut self, effect: Effect, _: Arc<State>, _: &Interim) -> Event {
        match effect {
            Effect::Ask { question, request, .. } => {
                question.answered(Ok(match request.entries.last().map(Arc::as_ref) {
                    Some(Entry::ToolResult { text, .. }) => {
                        Reply::text(format!("It is {}.", text.lines().next().unwrap_or("?")))
                    }
                    _ => Reply::call("shell", r#"{"command": "date +%A"}"#),
                }))
            }
            Effect::Run { folder, purpose, job, .. } => {
                println!("asked to run: {}", job.command);
                purpose.ended(folder, Finished::exited(0, "Friday"))
            }
            other => Event::blocked(BlockKind::Error, format!("this handler cannot do {other:?}")),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), basis_tasks_runtime::Error> {
    let task = InMemory::new("What day is it?")?;
    let report = task.run(&mut Pretend).await?.report();
    println!("{}: {}", report.state, report.answer.unwrap_or_default());
    Ok(())
}
