//! Gives the model a tool of this program's own. The model is chosen as for `basis-tasks spawn`.

use std::process::ExitCode;

use basis_tasks_runtime::{Spawn, Tasks, Tool, serve_roles_with};
use serde_json::json;

fn main() -> Result<ExitCode, basis_tasks_runtime::Error> {
    let parameters =
        json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    let count_words = Tool::new("count_words", "Count the words of a text.", parameters, |arguments| {
        let text = arguments["text"].as_str().ok_or("`text` must be a string")?;
        Ok(format!("{} words", text.split_whitespace().count()))
    });
    if let Some(code) = serve_roles_with([count_words]) {
        return Ok(code);
    }

    let tasks = Tasks::open(None)?;
    let task = tasks.spawn(Spawn::new("How many words are in \"to be or not to be\"?"))?.id;
    let status = tasks.wait(&task, None)?.status;
    println!("{}", status.answer.as_ref().or(status.reason.as_ref()).map_or("", String::as_str));
    Ok(if status.answer.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
