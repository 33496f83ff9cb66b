//! How the task's rules see an outside agent's call.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use agent_client_protocol::v1::schema::{ToolCallContent, ToolCallUpdateFields, ToolKind};
use basis_tasks_core::{
    OutsidePrompt, Policy, ToolSet,
    rules::{Decision, RealPaths, Rule, Target},
};
use serde_json::Value;

use crate::presets::Preset;

/// Resolves a call's path, and the folders that the rules start from.
pub type ResolvePaths<'a> = &'a dyn Fn(&Path, &[PathBuf]) -> RealPaths;

/// In the order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Run,
    Ask,
    Deny,
}

/// What a call's updates have told of its tool and what it acts on.
#[derive(Default)]
pub(crate) struct Tool {
    kind: ToolKind,
    /// In lower case. Empty if the agent gave none.
    own_name: String,
    command: Option<String>,
    paths: BTreeSet<PathBuf>,
}

impl Tool {
    /// Agents that send no name begin a call's first title with it.
    pub fn titled(title: &str) -> Self {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let own_name = title.split(|c| !is_in_name(c)).next().unwrap_or_default().to_ascii_lowercase();
        Self { own_name, ..Self::default() }
    }

    pub fn update(&mut self, fields: &ToolCallUpdateFields, preset: Option<Preset>) {
        if let Some(name) = &fields.name {
            self.own_name = name.to_ascii_lowercase();
        }
        if let Some(kind) = fields.kind.filter(|&kind| kind != ToolKind::Other) {
            self.kind = kind;
        }
        let args = fields.raw_input.as_ref().unwrap_or(&Value::Null);
        // gemini sends no arguments, and a command's title is the command.
        let title = fields
            .title
            .as_deref()
            .filter(|_| preset == Some(Preset::Gemini) && self.kind == ToolKind::Execute);
        if let Some(command) = args["command"].as_str().or(title) {
            self.command = Some(command.into());
        }
        // opencode lists the files of a patch.
        let files = std::iter::once(args).chain(args["files"].as_array().into_iter().flatten());
        let named = files.flat_map(|file| PATH_KEYS.iter().filter_map(move |key| file[key].as_str()));
        self.paths.extend(named.map(PathBuf::from));
        self.paths.extend(fields.locations.iter().flatten().map(|location| location.path.clone()));
        self.paths.extend(fields.content.iter().flatten().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(diff.path.clone()),
            _ => None,
        }));
    }

    /// The built-in tool that does the same, or else the agent's own name.
    pub fn name(&self) -> &str {
        match (self.kind, self.own_name.as_str()) {
            (ToolKind::Execute, _) | (ToolKind::Other, "shell" | "bash") => "shell",
            (ToolKind::Edit | ToolKind::Other, "write") => "write_file",
            (ToolKind::Edit | ToolKind::Delete | ToolKind::Move, _) | (ToolKind::Other, "edit") => {
                "edit_file"
            }
            (ToolKind::Read, _) | (ToolKind::Other, "read") => "read_file",
            (ToolKind::Other, _) if self.command.is_some() => "shell",
            (_, "") => "tool",
            (_, own) => own,
        }
    }

    /// The protocol does not tell a write from an edit, so a rule about either covers both.
    fn is_called(&self, name: &str) -> bool {
        name == self.name()
            || name.eq_ignore_ascii_case(&self.own_name)
            || changes_files(name) && changes_files(self.name())
    }
}

const PATH_KEYS: [&str; 5] = ["path", "file_path", "filePath", "notebook_path", "movePath"];

fn changes_files(tool: &str) -> bool {
    matches!(tool, "write_file" | "edit_file")
}

pub(crate) struct Rules<'a> {
    pub outside_prompt: &'a OutsidePrompt,
    pub resolve: ResolvePaths<'a>,
}

impl Rules<'_> {
    pub fn judge(&self, tool: &Tool) -> Verdict {
        let (name, policy) = (tool.name(), self.policy_for(tool));
        let judge = |target: Target| match policy.judge(name, target) {
            Decision::Run => Verdict::Run,
            Decision::Ask(_) => Verdict::Ask,
            Decision::Deny(_) => Verdict::Deny,
        };
        let verdict = match name {
            "shell" => tool.command.as_deref().map(|command| judge(Target::Command(command))),
            _ => policy.folders_to_resolve(name).and_then(|folders| {
                let judge_path = |written: &PathBuf| {
                    judge(Target::File { written, real: &(self.resolve)(written, &folders) })
                };
                tool.paths.iter().map(judge_path).max()
            }),
        };
        // A call that does not show its command or path might match any pattern.
        let might_match = policy.deny.has_patterns() || policy.ask_before.has_patterns();
        verdict.unwrap_or_else(|| {
            judge(Target::Other("")).max(if might_match { Verdict::Ask } else { Verdict::Run })
        })
    }

    /// Whether running it unasked breaks a rule. Agents read and think unasked, which `all` tolerates.
    pub fn guard(&self, tool: &Tool) -> bool {
        let mut rules = self.outside_prompt.deny.iter().chain(&self.outside_prompt.ask_before);
        let is_covered = tool.name() == "shell"
            || changes_files(tool.name())
            || rules.any(|rule| tool.is_called(Rule::of(rule).tool));
        is_covered && self.judge(tool) != Verdict::Run
    }

    /// The rules that are about this tool, under whichever name.
    fn policy_for(&self, tool: &Tool) -> Policy {
        let select = |rules: &[String]| {
            let rules = rules.iter().map(|rule| Rule::of(rule)).filter_map(|rule| match rule.pattern {
                _ if rule.tool != ToolSet::ALL && !tool.is_called(rule.tool) => None,
                Some(_) => (rule.tool == tool.name()
                    || changes_files(rule.tool) && changes_files(tool.name()))
                .then(|| rule.to_string()),
                None => Some(tool.name().to_owned()),
            });
            ToolSet(rules.collect())
        };
        let OutsidePrompt { deny, ask_before, allow, .. } = self.outside_prompt;
        Policy {
            deny: select(deny),
            ask_before: select(ask_before),
            allow: select(allow),
            ..Policy::default()
        }
    }
}
