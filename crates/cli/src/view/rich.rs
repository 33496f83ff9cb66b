//! What a transcript does differently at a terminal that can redraw: Markdown, diffs, folds and local times.

use std::{collections::VecDeque, mem};

use basis_tasks_runtime::{Call, Pending, Timestamp};
use serde_json::Value;

use super::{
    Line, Page,
    fold::{CONTEXT_LINES, CONTINUED, Excerpt, Keep, diff, signed},
    markdown::Markdown,
};
use crate::render::{Tone, clock_time, now, one_line, pending_call};

/// The folds that can still be opened take this much at most, besides the newest.
const MAX_FOLDED_BYTES: usize = 8 << 20;
/// The time is told before each message, and before anything else once it was last told this long ago.
const TIME_INTERVAL_MS: u64 = 10 * 60 * 1000;

#[derive(Debug, Default)]
pub struct Rich {
    has_colour: bool,
    /// Whether somebody has a key to open a fold with.
    can_fold: bool,
    reply: Markdown,
    /// Of the command that runs.
    output: Excerpt,
    is_output_opened: bool,
    /// Names what is shown next.
    heading: String,
    /// With their headings, oldest first.
    folds: VecDeque<(String, Excerpt)>,
    time_told: Option<Timestamp>,
}

impl Rich {
    pub fn new(has_colour: bool, can_fold: bool) -> Self {
        Self { has_colour, can_fold, ..Self::default() }
    }

    /// What is still changing, and so is not on the page yet.
    pub fn draft(&self, columns: usize) -> Vec<Line> {
        let output = self.output.folded(columns).filter(|_| self.folds_output());
        let output = output.unwrap_or_else(|| self.output.rows(columns).collect());
        self.reply.draft().iter().flat_map(|line| line.wrap(columns)).chain(output).collect()
    }

    pub fn tell_time(&mut self, page: &mut Page, time: Timestamp, is_message: bool) {
        let is_due = self.time_told.is_none_or(|told| time.since(told).millis() >= TIME_INTERVAL_MS);
        if is_due || is_message {
            self.time_told = Some(time);
            page.gap();
            page.add([Line::of(Tone::Faint, clock_time(time, now()))]);
        }
    }

    /// `text` is the reply so far.
    pub fn stream_reply(&mut self, page: &mut Page, text: &str) {
        self.reply.update(text, page, self.has_colour);
    }

    pub fn end_reply(&mut self, page: &mut Page, text: &str) {
        self.reply.finish(text, page, self.has_colour);
    }

    pub fn set_heading(&mut self, heading: &str) {
        self.heading = one_line(heading, 200);
    }

    pub fn output(&mut self, page: &mut Page, text: &str) {
        self.output.write(text);
        if !self.folds_output() {
            page.add(self.output.take_ended().rows(page.columns()));
        }
    }

    pub fn remark_in_output(&mut self, text: &str) {
        self.output.add(Line::of(Tone::Faint, text));
    }

    pub fn end_output(&mut self, page: &mut Page) {
        let output = mem::take(&mut self.output);
        self.is_output_opened = false;
        self.show(page, output);
    }

    pub fn whole_output(&mut self, page: &mut Page, text: &str) {
        self.output(page, text);
        self.end_output(page);
    }

    /// A result that is no command's output.
    pub fn result(&mut self, page: &mut Page, text: &str) {
        self.show(page, Excerpt::of(Keep::First, signed(Tone::Plain, "", text)));
    }

    /// What a call of `edit_file` or `write_file` did. False for any other.
    pub fn change(&mut self, page: &mut Page, call: &Call) -> bool {
        let text = |name| call.args.get(name).and_then(Value::as_str);
        let lines = match (call.tool.as_str(), text("old").zip(text("new")), text("content")) {
            ("edit_file", Some((old, new)), _) => diff(old, new, CONTEXT_LINES),
            ("write_file", _, Some(content)) => signed(Tone::Good, "+ ", content),
            _ => return false,
        };
        self.show(page, Excerpt::of(Keep::First, lines));
        true
    }

    /// Shows the newest fold whole, or from now on the output that is coming in. False if there is none.
    pub fn open_fold(&mut self, page: &mut Page) -> bool {
        if self.folds_output() && self.output.folded(page.columns()).is_some() {
            self.is_output_opened = true;
            self.output(page, "");
            return true;
        }
        let Some((heading, excerpt)) = self.folds.pop_back() else { return false };
        page.item((Tone::Busy, "▾ "), Tone::Strong, &heading);
        page.add(excerpt.rows(page.columns()));
        true
    }

    fn folds_output(&self) -> bool {
        self.can_fold && !self.is_output_opened
    }

    fn show(&mut self, page: &mut Page, excerpt: Excerpt) {
        let Some(rows) = excerpt.folded(page.columns()).filter(|_| self.can_fold) else {
            return page.add(excerpt.rows(page.columns()));
        };
        page.add(rows);
        let mut kept: usize = self.folds.iter().map(|(_, excerpt)| excerpt.bytes()).sum();
        while kept > MAX_FOLDED_BYTES
            && let Some((_, oldest)) = self.folds.pop_front()
        {
            kept -= oldest.bytes();
        }
        self.folds.push_back((self.heading.clone(), excerpt));
    }
}

/// The call that waits. Nothing of it is folded or left out: what is shown is what will run.
pub fn show_pending(page: &mut Page, pending: &Pending) {
    let text = |name| pending.args.get(name).and_then(Value::as_str).filter(|_| pending.tool == "edit_file");
    let edit = text("old").zip(text("new")).filter(|(old, new)| old != new);
    let mut rest = pending.clone();
    if let (Some(args), Some(_)) = (rest.args.as_object_mut(), edit) {
        args.retain(|name, _| name != "old" && name != "new");
    }
    let (margin, continued) = (Line::of(Tone::Plain, "  "), Line::of(Tone::Faint, format!("  {CONTINUED}")));
    for line in pending_call(&rest).lines() {
        page.add(Line::of(Tone::Strong, line).wrap_words(&margin, &continued, page.columns()));
    }
    if let Some((old, new)) = edit {
        page.add(Excerpt::of(Keep::First, diff(old, new, usize::MAX)).rows(page.columns()));
    }
}

/// One of our own sentences, with the time after `until` as the person's clock shows it.
pub fn with_local_time(text: &str) -> Option<String> {
    let (before, rest) = text.split_once("until ")?;
    let (time, after) = rest.split_at(rest.find('Z')? + 1);
    Some(format!("{before}until {}{after}", clock_time(time.parse::<jiff::Timestamp>().ok()?.into(), now())))
}
