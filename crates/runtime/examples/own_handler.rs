//! Runs the agent's loop on the memory store, with a handler that stands in for the model and the tools.

use basis_tasks_runtime::in_memory::{Entry, Handler, Reply, Task};
use serde_json::{Value, json};

struct Pretend;

impl Handler for Pretend {
    async fn ask(&mut self, conversation: &[Entry]) -> Result<Reply, String> {
        Ok(match conversation.last() {
            Some(Entry::Result(day)) => Reply::Answer(format!("It is {}.", day.clone()?)),
            _ => Reply::Call("calendar".into(), json!({"day": "today"})),
        })
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        println!("asked to call: {tool} {arguments}");
        Ok("Friday".into())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), basis_tasks_runtime::Error> {
    let report = Task::new("What day is it?", &["calendar"])?.run(&mut Pretend).await?;
    println!("{}: {}", report.state, report.answer.unwrap_or_default());
    Ok(())
}
