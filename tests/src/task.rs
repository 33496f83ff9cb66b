//! One task, seen through the verbs and files that a user has.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::process::{self, Pid};
use crate::wait::poll;
use crate::{Invocation, Machine, until, until_some};

pub struct Task<'a> {
    pub(crate) machine: &'a Machine,
    pub id: String,
}

impl Task<'_> {
    /// `basis-tasks VERB TASK`.
    pub fn verb(&self, verb: &str) -> Invocation {
        self.machine.cli(&[verb, &self.id])
    }

    /// Waits for success, and returns the last answer.
    #[track_caller]
    pub fn wait(&self) -> String {
        self.verb("wait").ok()
    }

    /// Queues a message, and returns its id.
    #[track_caller]
    pub fn send(&self, text: &str) -> String {
        self.verb("send").arg(text).ok()
    }

    /// Sends a message, and returns its answer.
    #[track_caller]
    pub fn ask(&self, text: &str) -> String {
        self.verb("send").args(&[text, "--wait"]).ok()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.verb("status").json()
    }

    #[track_caller]
    pub fn state(&self) -> String {
        self.text("state")
    }

    #[track_caller]
    pub fn reason(&self) -> String {
        self.text("reason")
    }

    /// A path that `status` gives, such as `log`, `inbox` or `outbox`.
    #[track_caller]
    pub fn path(&self, field: &str) -> PathBuf {
        self.text(field).into()
    }

    /// Waits for a state without starting anything, and returns the status that showed it.
    #[track_caller]
    pub fn until_state(&self, state: &str) -> Value {
        match poll(|| Some(self.status()).filter(|status| status["state"] == state)) {
            Some(status) => status,
            None => panic!("gave up waiting until the task is {state}: {:#}", self.status()),
        }
    }

    #[track_caller]
    pub fn until_no_agent(&self) {
        until("the agent has left", || self.status()["pid"].is_null());
    }

    /// The live agent, once there is one.
    #[track_caller]
    pub fn agent(&self) -> Pid {
        until_some("an agent runs", || self.pid("pid"))
    }

    /// The live supervisor, once there is one.
    #[track_caller]
    pub fn supervisor(&self) -> Pid {
        until_some("a supervisor runs", || self.pid("supervisor_pid"))
    }

    /// Kills the agent, and before it the supervisor, so that nothing recovers unasked.
    #[track_caller]
    pub fn crash(&self) {
        let agent = self.agent();
        process::kill(self.supervisor());
        process::kill(agent);
    }

    /// What `attach --dry-run` would do: the decision, then each open call's action.
    #[track_caller]
    pub fn recovery_plan(&self) -> Vec<String> {
        let plan = self.verb("attach").arg("--dry-run").json();
        [vec![string(&plan["decision"])], column(&plan["calls"], "action")].concat()
    }

    /// The decision of each recovery so far.
    #[track_caller]
    pub fn recoveries(&self) -> Vec<String> {
        column(&self.status()["recoveries"], "decision")
    }

    /// Each message as `ID STATE`, in order of delivery.
    #[track_caller]
    pub fn inbox(&self) -> Vec<String> {
        let rows = self.verb("inbox").json();
        column(&rows, "id")
            .iter()
            .zip(column(&rows, "state"))
            .map(|(id, state)| format!("{id} {state}"))
            .collect()
    }

    /// The lines of `logs --json`.
    #[track_caller]
    pub fn logs(&self) -> Vec<Value> {
        let text = self.verb("logs").arg("--json").ok();
        text.lines().map(|line| serde_json::from_str(line).expect("one JSON object a line")).collect()
    }

    /// Writes a file straight into the inbox, as `>` does.
    #[track_caller]
    pub fn drop_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.machine.write(self.path("inbox").join(name), content)
    }

    /// Waits for a file in the outbox, and returns it without its closing newlines.
    #[track_caller]
    pub fn reply(&self, name: &str) -> String {
        let path = self.path("outbox").join(name);
        let text = until_some(&format!("{name} is in the outbox"), || fs::read_to_string(&path).ok());
        text.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    fn text(&self, field: &str) -> String {
        let status = self.status();
        assert!(status[field].is_string(), "no text as {field} in {status:#}");
        string(&status[field])
    }

    #[track_caller]
    fn pid(&self, field: &str) -> Option<Pid> {
        self.status()[field].as_u64().map(|pid| pid.try_into().expect("a process id"))
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

fn column(rows: &Value, field: &str) -> Vec<String> {
    let rows = rows.as_array().unwrap_or_else(|| panic!("{rows} is not a list"));
    rows.iter().map(|row| string(&row[field])).collect()
}
