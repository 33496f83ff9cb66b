//! The `basis-tasks` command: a thin layer of arguments and rendering over `basis_tasks_runtime::Tasks`.

mod context;
mod exit;
mod input;
mod marks;
mod render;
mod verbs;
mod view;
mod waiting;

use std::{path::PathBuf, process::ExitCode};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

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
    let read = |args: &[std::ffi::OsString]| {
        let mut command = fleet::with_flags(Cli::command());
        // Only the verb that is named gets built, which saves a third of the start. Help and aliases need all.
        if args.get(1).and_then(|verb| command.find_subcommand(verb)).is_none() {
            command.build();
        }
        command.try_get_matches_from(args)
    };
    let mut args: Vec<_> = std::env::args_os().collect();
    // Bad usage leaves no parsed flag to ask.
    render::output::set_json_errors(args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json"));
    read(&args).unwrap_or_else(|error| {
        let Some(at) = input::dashed_text(&args) else { exit::for_usage(&error) };
        let text = args.remove(at);
        args.extend(["--".into(), text]);
        read(&args).unwrap_or_else(|_| exit::for_usage(&error))
    })
}

fn run(matches: &ArgMatches) -> anyhow::Result<Exit> {
    let cli = Cli::from_arg_matches(matches)?;
    render::output::set_json_errors(cli.json);
    let mut context = Context::open(cli.data_dir.as_deref(), cli.json)?;
    fleet::join(&mut context, matches)?;
    cli.verb.run(&context)
}
