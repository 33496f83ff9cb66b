//! Tools that an embedding program adds.
//!
//! A call is a command: the program again, under a keeper. So it has a command's promises, and works
//! whichever program is the task's agent.

use std::{fmt, process::ExitCode, sync::OnceLock};

use basis_tasks_core::{Briefing, ToolSpec};
use serde_json::Value;

use crate::{Error, Result, roles};

type Run = dyn Fn(Value) -> Result<String, String> + Send + Sync;

static TOOLS: OnceLock<Vec<Tool>> = OnceLock::new();

/// A tool for the model, written in the embedding program. See [`serve_roles_with`].
pub struct Tool {
    spec: ToolSpec,
    run: Box<Run>,
}

impl Tool {
    /// `parameters` is a JSON Schema. `run` gets the model's arguments unchecked, and gives what the model
    /// is told. It runs in a process of its own, in the task's directory, environment and sandbox.
    pub fn new(
        name: &str,
        description: &str,
        parameters: Value,
        run: impl Fn(Value) -> Result<String, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            spec: ToolSpec { name: name.to_owned(), description: description.to_owned(), parameters },
            run: Box::new(run),
        }
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec.name).finish()
    }
}

/// As [`serve_roles`](crate::serve_roles), and offers `tools` to the tasks that this program spawns.
///
/// A task records the program's path, so the program must stay there for as long as the task calls them.
pub fn serve_roles_with(tools: impl IntoIterator<Item = Tool>) -> Option<ExitCode> {
    TOOLS.get_or_init(|| tools.into_iter().collect());
    crate::serve_roles()
}

pub(crate) fn specs() -> Vec<ToolSpec> {
    TOOLS.get().into_iter().flatten().map(|tool| tool.spec.clone()).collect()
}

pub(crate) fn offer(briefing: &mut Briefing) -> Result<()> {
    for spec in specs() {
        let name = &spec.name;
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_plain
            || !(1..=64).contains(&name.len())
            || briefing.tools.iter().any(|tool| tool.name == *name)
        {
            let rule = "use up to 64 letters, digits, dashes and underscores, and no other tool's name";
            return Err(Error::refused(format!("{name:?} cannot name a tool; {rule}")));
        }
        let command = roles::tool_command(name).map_err(|cause| Error::system("find this program", cause))?;
        briefing.commands.insert(name.clone(), command);
        briefing.tools = briefing.tools.iter().cloned().chain([spec]).collect();
    }
    Ok(())
}

pub(crate) fn main(name: &str) -> ExitCode {
    let call = || {
        let tool = TOOLS.get().into_iter().flatten().find(|tool| tool.spec.name == name);
        let tool = tool.ok_or_else(|| format!("this program no longer has the tool {name}"))?;
        (tool.run)(serde_json::from_reader(std::io::stdin().lock()).map_err(|error| error.to_string())?)
    };
    let outcome = call();
    let (Ok(text) | Err(text)) = &outcome;
    println!("{text}");
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
