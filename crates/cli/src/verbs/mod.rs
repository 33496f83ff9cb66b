//! A file for each verb. A group of verbs has a folder, and joins with `#[command(flatten)]`.

mod answer;
mod approve;
mod attach;
mod batch;
mod cancel;
mod deny;
mod develop;
pub mod fleet;
mod gc;
mod history;
mod inbox;
mod launch;
mod list;
mod logs;
mod machine;
mod mcp;
mod pause;
mod repair;
mod report;
mod resume;
mod rm;
mod rules;
mod run;
mod send;
mod serve;
mod shutdown;
mod spawn;
mod status;
mod supervise;
mod top;
mod verify;
mod wait;

use std::ffi::OsStr;

use clap::{Args, Command};

use crate::{context::Context, exit::Exit};

/// In the order of the help.
#[derive(clap::Subcommand)]
pub enum Verb {
    Spawn(spawn::Args),
    Attach(attach::Args),
    Send(send::Args),
    Wait(wait::Args),
    Run(run::Args),
    Develop(develop::Args),
    Batch(batch::Args),

    Report(report::Args),
    Status(status::Args),
    List(list::Args),
    Logs(logs::Args),
    Inbox(inbox::Args),
    Top(top::Args),
    Serve(serve::Args),

    Pause(pause::Args),
    Resume(resume::Args),
    Cancel(cancel::Args),
    Approve(approve::Args),
    Deny(deny::Args),
    Answer(answer::Args),
    Rules(rules::Args),

    #[command(flatten)]
    History(history::Verb),

    Rm(rm::Args),
    Gc(gc::Args),
    Verify(verify::Args),
    Repair(repair::Args),
    Mcp(mcp::Args),
    Supervise(supervise::Args),
    Shutdown(shutdown::Args),
    #[command(flatten)]
    Fleet(fleet::Verb),
    #[command(flatten)]
    Machine(machine::Verb),
}

impl Verb {
    /// The verb of this name, if it is one that scripts call in a loop.
    pub fn frequent(name: &OsStr) -> Option<Command> {
        Some(match name.to_str()? {
            "spawn" => spawn::Args::augment_args(Command::new("spawn")),
            "send" => send::Args::augment_args(Command::new("send")),
            "wait" => wait::Args::augment_args(Command::new("wait")),
            "status" => status::Args::augment_args(Command::new("status")),
            "list" => list::Args::augment_args(Command::new("list")),
            _ => return None,
        })
    }

    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Spawn(args) => args.run(context),
            Self::Attach(args) => args.run(context),
            Self::Send(args) => args.run(context),
            Self::Wait(args) => args.run(context),
            Self::Run(args) => args.run(context),
            Self::Develop(args) => args.run(context),
            Self::Batch(args) => args.run(context),

            Self::Report(args) => args.run(context),
            Self::Status(args) => args.run(context),
            Self::List(args) => args.run(context),
            Self::Logs(args) => args.run(context),
            Self::Inbox(args) => args.run(context),
            Self::Top(args) => args.run(context),
            Self::Serve(args) => args.run(context),

            Self::Pause(args) => args.run(context),
            Self::Resume(args) => args.run(context),
            Self::Cancel(args) => args.run(context),
            Self::Approve(args) => args.run(context),
            Self::Deny(args) => args.run(context),
            Self::Answer(args) => args.run(context),
            Self::Rules(args) => args.run(context),

            Self::History(verb) => verb.run(context),

            Self::Rm(args) => args.run(context),
            Self::Gc(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Repair(args) => args.run(context),
            Self::Mcp(args) => args.run(context),
            Self::Supervise(args) => args.run(context),
            Self::Shutdown(args) => args.run(context),
            Self::Fleet(verb) => verb.run(context),
            Self::Machine(verb) => verb.run(context),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, Subcommand};

    use super::Verb;

    #[test]
    fn every_verb_is_well_formed_and_has_an_example() {
        let command = Verb::augment_subcommands(Command::new("basis-tasks"));
        for verb in command.get_subcommands().filter(|verb| !verb.is_hide_set()) {
            let help = verb.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("basis-tasks {}", verb.get_name())), "{}", verb.get_name());
        }
        command.debug_assert();
    }
}
