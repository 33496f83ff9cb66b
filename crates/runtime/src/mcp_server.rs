//! Serves spawn, send, status, wait and list as tools. Approving and resuming stay with people.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use basis_tasks_core::{MessageId, Outcome, ToolSpec};
use basis_tasks_mcp::{Offer, serve};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Error, Filter, Message, Options, Replied, Result, SandboxMode, Spawn, TaskState, Tasks,
    engine::{Clock, SystemClock},
    options::resolve,
};

const INSTRUCTIONS: &str = "Hand long work to a background task, which outlives this conversation and \
                            survives crashes. Call spawn, then wait or status. A paused or blocked task \
                            needs a person at a terminal: tell the user its id and reason.";
/// Most clients give a call up after a minute.
const DEFAULT_WAIT_SECONDS: f64 = 50.0;
/// A wait that its client gave up still holds a thread.
const LONGEST_WAIT_SECONDS: f64 = 3600.0;
const DEFAULT_LISTED: usize = 50;

struct Service {
    tasks: Tasks,
    options: Options,
}

impl Tasks {
    /// Serves these tasks to an MCP client on standard input and output, until it leaves.
    ///
    /// Each task that the client spawns gets `options`.
    pub fn serve_mcp(&self, options: Options) -> Result<()> {
        let service = Arc::new(Service { tasks: self.clone(), options });
        let text = |about: &str| json!({"type": "string", "description": about});
        let task = text("A task's id, the start of one, or its name");
        let spawn = json!({
            "prompt": text("The whole job. The task sees nothing of this conversation"),
            "name": text("A name to find it by"),
            "key": text("The same key gives the same task, which makes a retry safe"),
            "workdir": text("Its working directory. Default: this server's"),
            "agent": text("builtin, shell (the prompt is a command), or an outside agent such as claude"),
        });
        let spawn = spec("spawn", "Start a background task, and get its id at once.", spawn, &["prompt"]);
        let send = json!({
            "task": task,
            "text": text("The message"),
            "id": text("The same id is queued once, which makes a retry safe"),
            "steer": {"type": "boolean", "description": "Deliver it into the running turn"},
        });
        let about = "Queue a message for a task, and get the message's id. It wakes a task that is done.";
        let send = spec("send", about, send, &["task", "text"]);
        let status =
            spec("status", "A task's state, progress and last answer.", json!({"task": task}), &["task"]);
        let wait = json!({
            "task": task,
            "message": text("Wait only for the answer to this message id"),
            "timeout_seconds": {"type": "number", "description": "Default 50, at most 3600"},
        });
        let about = "Wait until a task has nothing left to do or needs a person, and get its status and answer. \
                     With timed_out it goes on: call again.";
        let wait = spec("wait", about, wait, &["task"]);
        let list = json!({
            "search": text("Only tasks whose name, messages or answer hold this text"),
            "limit": {"type": "integer", "description": "Default 50"},
        });
        let list = spec("list", "The tasks in brief, newest first.", list, &[]);
        let tools = vec![
            service.offer(Service::spawn, Access::Writes, spawn),
            service.offer(Service::send, Access::Writes, send),
            service.offer(Service::status, Access::Reads, status),
            service.offer(Service::wait, Access::Reads, wait),
            service.offer(Service::list, Access::Reads, list),
        ];
        serve(INSTRUCTIONS, tools).map_err(|cause| Error::system("serve the MCP client", cause))
    }
}

#[derive(PartialEq)]
enum Access {
    Reads,
    Writes,
}

fn spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    let parameters = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpawnArgs {
    prompt: String,
    name: Option<String>,
    key: Option<String>,
    workdir: Option<PathBuf>,
    agent: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SendArgs {
    task: String,
    text: String,
    id: Option<String>,
    steer: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StatusArgs {
    task: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaitArgs {
    task: String,
    message: Option<String>,
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListArgs {
    search: Option<String>,
    limit: Option<usize>,
}

impl Service {
    fn offer<A: DeserializeOwned + 'static>(
        self: &Arc<Self>,
        run: fn(&Self, A) -> Result<Value>,
        access: Access,
        spec: ToolSpec,
    ) -> Offer {
        let service = self.clone();
        let run = move |args| {
            let args = serde_json::from_value(args).map_err(|error| format!("bad arguments: {error}"))?;
            run(&service, args)
                .map_err(|error| format!("{error}\n{}", error.hint().unwrap_or_default()).trim_end().into())
        };
        Offer { spec, is_read_only: access == Access::Reads, run: Box::new(run) }
    }

    fn spawn(&self, SpawnArgs { prompt, name, key, workdir, agent }: SpawnArgs) -> Result<Value> {
        if let (Some(ours), Some(asked)) = (&self.options.agent, &agent)
            && !ours.eq_ignore_ascii_case(asked)
        {
            return Err(Error::refused(format!("this server starts only {ours}; leave out `agent`")));
        }
        let options = Options { agent: agent.or(self.options.agent.clone()), ..self.options.clone() };
        if let Some(workdir) = &workdir {
            self.check_workdir(workdir, &options)?;
        }
        let spawned = self.tasks.spawn(Spawn { name, key, workdir, options, ..Spawn::new(prompt) })?;
        Ok(json!({"id": spawned.id, "is_new": spawned.is_new, "warnings": spawned.warnings}))
    }

    /// A sandboxed task may write in its working directory, so a client must not choose just any.
    fn check_workdir(&self, workdir: &Path, options: &Options) -> Result<()> {
        let spawn = Spawn { workdir: Some(workdir.to_owned()), ..Spawn::default().options(options.clone()) };
        let options = &self.tasks.with_profiles(spawn, None)?.options;
        let settings =
            resolve(options, workdir, &self.tasks.env, None, self.tasks.program.as_ref(), SystemClock.now())?
                .settings;
        let real = |path: &Path| path.canonicalize().map_err(|cause| Error::system("find a folder", cause));
        let own = real(".".as_ref())?;
        if settings.policy.sandbox == SandboxMode::Workspace && !real(&settings.workdir)?.starts_with(&own) {
            let own = own.display();
            return Err(Error::refused(format!(
                "this server's tasks are sandboxed; choose a `workdir` in {own}"
            )));
        }
        Ok(())
    }

    fn send(&self, SendArgs { task, text, id, steer }: SendArgs) -> Result<Value> {
        let message = Message { id, steer: steer.unwrap_or(false), ..Message::new(text) };
        Ok(json!({"id": self.tasks.send(&self.tasks.find(&task)?, message)?}))
    }

    fn status(&self, args: StatusArgs) -> Result<Value> {
        Ok(json!(self.tasks.status(&self.tasks.find(&args.task)?)?))
    }

    fn wait(&self, args: WaitArgs) -> Result<Value> {
        let task = self.tasks.find(&args.task)?;
        let seconds = args.timeout_seconds.unwrap_or(DEFAULT_WAIT_SECONDS).clamp(0.0, LONGEST_WAIT_SECONDS);
        let timeout = Some(Duration::from_secs_f64(seconds));
        let (status, timed_out, answer, failure) = match args.message {
            None => {
                let waited = self.tasks.wait(&task, timeout)?;
                let answer = waited.status.answer.clone().filter(|_| waited.status.state == TaskState::Done);
                (waited.status, waited.timed_out, answer, waited.failure.map(|(_, cause)| cause))
            }
            Some(message) => {
                let message = MessageId::from(message);
                let replied = self.tasks.wait_for_message(&task, &message, timeout)?;
                let (answer, failure) = match &replied {
                    Replied::Outcome(Outcome::Answered(answer)) => (Some(answer.to_string()), None),
                    Replied::Outcome(other) => (None, Some(other.text().to_string())),
                    _ => (None, None),
                };
                (self.tasks.status(&task)?, matches!(replied, Replied::TimedOut), answer, failure)
            }
        };
        // Only what was waited for is given as the answer, so that an earlier one is not taken for it.
        Ok(json!({
            "id": task, "state": status.state, "reason": status.reason, "pending": status.pending,
            "progress": status.progress, "timed_out": timed_out, "answer": answer, "failure": failure,
        }))
    }

    fn list(&self, ListArgs { search, limit }: ListArgs) -> Result<Value> {
        let found = self.tasks.list(&Filter {
            search,
            limit: limit.or(Some(DEFAULT_LISTED)),
            short_answers: true,
            ..Filter::default()
        })?;
        let brief = found.iter().map(|task| {
            json!({"id": task.id, "name": task.name, "title": task.title, "state": task.state, "reason": task.reason})
        });
        Ok(json!({"tasks": brief.collect::<Vec<_>>()}))
    }
}
