//! The graph as text, and as Mermaid.

use super::{Inputs, Step, Work, Workflow};

impl Workflow {
    /// A line for each step, after those that it needs, with a group's steps indented.
    pub fn to_text(&self, inputs: &Inputs) -> String {
        let label = |at: usize| {
            format!("{}{}", if self.links[at].group.is_some() { "  " } else { "" }, self.name(at))
        };
        let width = self.order.iter().map(|at| label(*at).chars().count()).max().unwrap_or_default();
        let line = |&at: &usize| {
            let step = &self.steps()[at];
            let kind = match step.work {
                Work::Run(_) => "run",
                Work::Prompt(_) => "prompt",
                Work::Group(_) => "group",
            };
            let needs: Vec<_> = step.needs.iter().map(|need| need.as_str()).collect();
            let after = (!needs.is_empty()).then(|| format!("after {}", needs.join(", ")));
            let notes: Vec<_> = after.into_iter().chain(notes(step, inputs)).collect();
            format!("{:width$}  {kind:6}  {}", label(at), notes.join("; ")).trim_end().to_owned() + "\n"
        };
        self.order.iter().map(line).collect()
    }

    /// A flowchart: commands are boxes, prompts are rounded, and groups are frames.
    pub fn to_mermaid(&self, inputs: &Inputs) -> String {
        // Nodes are numbered, since a name such as `end` is a keyword there.
        let node = |at: usize| {
            let step = &self.steps()[at];
            let parts = [step.name.to_string()].into_iter().chain(notes(step, inputs));
            let parts: Vec<_> = parts.map(|part| mermaid_text(&part)).collect();
            match step.work {
                Work::Run(_) => format!("n{at}[\"{}\"]", parts.join("<br>")),
                Work::Prompt(_) => format!("n{at}([\"{}\"])", parts.join("<br>")),
                Work::Group(_) => format!("subgraph n{at}[\"{}\"]", parts.join(", ")),
            }
        };
        let mut lines = vec!["flowchart TD".to_owned()];
        for &at in self.order.iter().filter(|at| self.links[**at].group.is_none()) {
            lines.push(format!("  {}", node(at)));
            lines.extend(self.links[at].members.iter().map(|member| format!("    {}", node(*member))));
            lines.extend(self.group(at).map(|_| "  end".to_owned()));
        }
        for &at in &self.order {
            lines.extend(self.links[at].waits_for.iter().map(|need| format!("  n{need} --> n{at}")));
        }
        lines.join("\n") + "\n"
    }
}

fn notes(step: &Step, inputs: &Inputs) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(step.when.as_ref().map(|when| format!("when {when}")));
    notes.extend(step.for_each.as_ref().map(|list| format!("for each line of {list}")));
    if let Work::Group(group) = &step.work {
        notes.extend(group.rounds(inputs).ok().map(|rounds| format!("repeat {rounds}")));
        notes.extend(group.until.as_ref().map(|until| format!("until {until}")));
        notes.extend(group.stop_when.as_ref().map(|stop| format!("stop when {stop}")));
    }
    notes.extend(step.ask_before.then(|| "asks before".to_owned()));
    notes.extend(step.ask_after.then(|| "asks after".to_owned()));
    notes
}

/// Whatever could be markup becomes a character code.
fn mermaid_text(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || " _-.,'=!".contains(c);
    text.chars().map(|c| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}
