//! Names an agent's tools as the built-in ones are named, so that one policy serves both.

use agent_client_protocol::v1::schema::ToolKind;
use serde_json::Value;

pub(crate) const ALL: &str = "all";

#[derive(Default)]
pub(crate) struct Tool {
    pub kind: ToolKind,
    /// In lower case. Empty if the agent gave none.
    pub own_name: String,
}

impl Tool {
    /// Agents that send no name begin a call's first title with it.
    pub fn name_from_title(&mut self, title: &str) {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        self.own_name = title.split(|c| !is_in_name(c)).next().unwrap_or_default().to_ascii_lowercase();
    }

    pub fn name(&self, args: &Value) -> &str {
        match (self.kind, self.own_name.as_str()) {
            (ToolKind::Execute, _) | (ToolKind::Other, "shell" | "bash") => "shell",
            (ToolKind::Edit | ToolKind::Other, "write") => "write_file",
            (ToolKind::Edit | ToolKind::Delete | ToolKind::Move, _) | (ToolKind::Other, "edit") => {
                "edit_file"
            }
            (ToolKind::Read, _) | (ToolKind::Other, "read") => "read_file",
            (ToolKind::Other, _) if args["command"].is_string() => "shell",
            (_, "") => "tool",
            (_, own) => own,
        }
    }

    pub fn is_among(&self, names: &[String], args: &Value) -> bool {
        // The protocol does not tell a write from an edit, so a rule about either covers both.
        let changes_files = |name: &str| matches!(name, "write_file" | "edit_file");
        let ours = self.name(args);
        names.iter().any(|name| {
            name == ALL
                || name == ours
                || name.eq_ignore_ascii_case(&self.own_name)
                || (changes_files(name) && changes_files(ours))
        })
    }

    /// Whether it can change anything. Agents commonly read and think without asking.
    pub fn acts(&self, args: &Value) -> bool {
        matches!(self.name(args), "shell" | "write_file" | "edit_file")
    }
}
