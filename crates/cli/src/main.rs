//! The `basis-tasks` command: a thin layer of arguments and rendering over `basis_tasks_runtime::Tasks`.

mod context;
mod exit;
mod input;
mod marks;
mod render;
mod verbs;
mod view;
mod waiting;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches, Parser};

use crate::{
    context::Context,
    exit::Exit,
    verbs::{Verb, fleet},
};

const AFTER_HELP: &str = "\
Examples:
  basis-tasks spawn --name tests \"Fix the failing tests\"
  basis-tasks attach tests
  basis-tasks send tests \"Also update the changelog\" --wait
  basis-tasks report

TASK is an id, the start of one, or a name. `basis-tasks help VERB` has more examples.

Exit codes:
  0    done                             124  the timeout passed; the task goes on
  1    failed or cancelled              125  no such task, a damaged log, a full disk
  2    bad usage or refused input       130  Ctrl+C
  3    paused or blocked";

/// Runs AI agent tasks in the background, and loses none of their work
#[derive(Parser)]
#[command(name = "basis-tasks", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    global: GlobalFlags,
}

#[derive(Args)]
struct GlobalFlags {
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "For every verb")]
    json: bool,
    /// Where tasks are kept (default: basis-tasks in your data folder)
    #[arg(long, global = true, value_name = "DIR", help_heading = "For every verb")]
    data_dir: Option<PathBuf>,
}

fn main() -> ExitCode {
    if let Some(code) = basis_tasks_runtime::serve_roles().or_else(fleet::serve_role) {
        return code;
    }
    run(&parse()).unwrap_or_else(|error| exit::report(&error)).into()
}

/// Text that starts like a Markdown list is no flag, so it needs no `--` before it.
fn parse() -> ArgMatches {
    let read = |args: &[OsString]| fleet::with_flags(Cli::command()).try_get_matches_from(args);
    let mut args: Vec<_> = std::env::args_os().collect();
    // Bad usage leaves no parsed flag to ask.
    render::output::set_json_errors(args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json"));
    if let Some(matches) = parse_frequent_verb(&args) {
        return matches;
    }
    read(&args).unwrap_or_else(|error| {
        let Some(at) = input::dashed_text(&args) else { exit::for_usage(&error) };
        let text = args.remove(at);
        args.extend(["--".into(), text]);
        read(&args).unwrap_or_else(|_| exit::for_usage(&error))
    })
}

/// Builds the flags of that verb alone, since those of all take half a millisecond. Help and errors need all.
fn parse_frequent_verb(args: &[OsString]) -> Option<ArgMatches> {
    let command =
        GlobalFlags::augment_args(Command::new("basis-tasks")).subcommand(Verb::frequent(args.get(1)?)?);
    fleet::with_flags(command).try_get_matches_from(args).ok()
}

fn run(matches: &ArgMatches) -> anyhow::Result<Exit> {
    let Cli { verb, global } = Cli::from_arg_matches(matches)?;
    render::output::set_json_errors(global.json);
    let mut context = Context::open(global.data_dir.as_deref(), global.json)?;
    fleet::join(&mut context, matches)?;
    verb.run(&context)
}
