use std::time::Duration;

use anyhow::Result;
use basis_tasks_runtime::{FeedItem, TaskReport, TaskState, Timestamp};

use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Tone, output},
    view::Transcript,
    waiting::exit_on_ctrl_c,
};

const EXAMPLES: &str = "\
Times are in UTC. With --json, each line is one object with a seq, a time and a kind.

Examples:
  basis-tasks logs nightly
  basis-tasks logs nightly -f
  basis-tasks logs nightly --json | jq 'select(.kind == \"call\") | {tool, success, duration_ms}'";

/// Streamed text and output wake no subscriber.
const WHILE_WORKING: Duration = Duration::from_millis(50);
const WHILE_IDLE: Duration = Duration::from_secs(1);

/// Show all that a task has done; it starts nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
    /// Keep showing what happens, until the task is done, failed or cancelled
    #[arg(long, short)]
    follow: bool,
    /// With --follow, show even a very long history from its start
    #[arg(long)]
    all: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        // A program that reads JSON gets every event.
        let is_whole = !self.follow || self.all || context.json;
        let mut feed = if is_whole { context.tasks.feed(&task) } else { context.tasks.recent_feed(&task) }?;
        let mut printer = Printer::new(context.json);
        if let Some(transcript) = printer.transcript.as_mut().filter(|_| feed.skipped() > 0) {
            transcript.note_skipped(feed.skipped());
        }
        if self.follow {
            exit_on_ctrl_c(format!("Task {task} is left as it was."));
            feed.subscribe();
        }
        let mut is_last_look = !self.follow;
        loop {
            let read = feed.poll(|item| printer.print(&item));
            if is_last_look || read.is_err() {
                printer.finish()?;
                return Ok(read.map(|()| Exit::Done)?);
            } else if !matches!(printer.is_read, Ok(true)) {
                return printer.finish().map(|()| Exit::Done);
            }
            // A message may have just moved from the mail into the log, so the end must show twice.
            let status = feed.status()?;
            if has_ended(&status) {
                feed.poll(|item| printer.print(&item))?;
                is_last_look = has_ended(&*feed.status()?);
            } else {
                feed.sleep(if status.state.is_working() { WHILE_WORKING } else { WHILE_IDLE });
            }
        }
    }
}

/// A listener is never done for good.
fn has_ended(task: &TaskReport) -> bool {
    task.state.is_finished() && (!task.listener || task.state == TaskState::Cancelled)
}

struct Printer {
    /// Without one, it prints JSON.
    transcript: Option<Transcript>,
    screen: Screen,
    day: String,
    /// False once the reader has gone, as `head` does.
    is_read: Result<bool>,
}

impl Printer {
    fn new(json: bool) -> Self {
        let transcript = (!json).then(Transcript::default);
        Self { transcript, screen: Screen::stdout(), day: String::new(), is_read: Ok(true) }
    }

    fn print(&mut self, item: &FeedItem) {
        if matches!(self.is_read, Ok(true)) {
            self.is_read = self.text_of(item).and_then(|text| Ok(output::write(text)?));
        }
    }

    fn text_of(&mut self, item: &FeedItem) -> Result<String> {
        let event = if let FeedItem::Event(event) = item { Some(event) } else { None };
        let Some(transcript) = &mut self.transcript else {
            return Ok(event
                .map(serde_json::to_string)
                .transpose()?
                .map(|line| line + "\n")
                .unwrap_or_default());
        };
        let (day, time) = day_and_time(event.map_or_else(crate::render::now, |event| event.time));
        transcript.page.set_margin(format!("{time} "));
        if day != self.day {
            transcript.note(Tone::Faint, &format!("{day}, UTC"));
            self.day = day;
        }
        transcript.add(item);
        Ok(transcript.page.take_text(self.screen))
    }

    fn finish(self) -> Result<()> {
        if let (true, Some(mut transcript)) = (self.is_read?, self.transcript) {
            transcript.page.end_line();
            output::write(transcript.page.take_text(self.screen))?;
        }
        Ok(())
    }
}

fn day_and_time(time: Timestamp) -> (String, String) {
    let text = time.to_string();
    let (day, time) = text.trim_end_matches('Z').split_once('T').unwrap_or_default();
    (day.to_owned(), time.to_owned())
}
