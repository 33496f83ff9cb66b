//! The background processes. Each is this program again, started with a hidden first argument.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use basis_tasks_core::TaskId;

use crate::{Error, Result, agent, diagnostics, outside, own_tools, supervisor};

const SUPERVISOR: &str = "__supervisor";
const AGENT: &str = "__agent";
const KEEPER: &str = "__keeper";
const TOOL: &str = "__tool";
const BRIDGE: &str = "__bridge";
/// All that a background process keeps of its starter's environment.
const PASSED_ON: [&str; 2] = [diagnostics::LEVEL_VARIABLE, supervisor::WATCH_VARIABLE];

static IS_SERVING: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`, and if it gives an exit code, return that.
///
/// It lets the program serve as its own supervisor, agents and keepers. A program that does not call it
/// needs `basis-tasks` on the `PATH`.
pub fn serve_roles() -> Option<ExitCode> {
    IS_SERVING.store(true, Ordering::Relaxed);
    let mut args = std::env::args_os().skip(1);
    let role = args
        .next()?
        .into_string()
        .ok()
        .filter(|role| [SUPERVISOR, AGENT, KEEPER, BRIDGE, TOOL].contains(&&**role))?;
    let data_dir = PathBuf::from(args.next()?);
    if role == KEEPER {
        return Some(basis_tasks_tools::keeper_main(args));
    }
    if role == TOOL {
        return Some(own_tools::main(&args.next()?.to_string_lossy()));
    }
    if role == BRIDGE {
        basis_tasks_sys::name_process();
        let outcome = outside::bridge_main(&data_dir, &args.next()?.into_string().ok()?.parse().ok()?);
        return Some(
            outcome
                .inspect_err(|error| eprintln!("{error}"))
                .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        );
    }
    basis_tasks_sys::detach();
    diagnostics::start(&data_dir);
    let argument = args.next()?.into_string().ok()?;
    let outcome = if role == AGENT {
        agent::main(&data_dir, argument.parse().ok()?)
    } else {
        supervisor::main(&data_dir, argument.parse().ok()?)
    };
    Some(outcome.map_or_else(
        |error| {
            tracing::error!(role, argument, %error);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn program() -> io::Result<Command> {
    if IS_SERVING.load(Ordering::Relaxed) {
        return basis_tasks_sys::own_program();
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&path).map(|folder| folder.join("basis-tasks")).find(|file| file.is_file());
    let missing =
        || io::Error::other("basis-tasks is not on the PATH; install it, or call serve_roles() in main");
    Ok(Command::new(std::path::absolute(found.ok_or_else(missing)?)?))
}

fn start(role: &str, data_dir: &Path, argument: &str, stdout: Stdio) -> io::Result<Child> {
    let passed_on = PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = program()?;
    command.arg(role).arg(data_dir).arg(argument).env_clear().envs(passed_on).current_dir("/");
    command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::null()).spawn()
}

pub(crate) fn start_agent(data_dir: &Path, id: &TaskId) -> Result<Child> {
    start(AGENT, data_dir, id.as_str(), Stdio::null()).map_err(|cause| Error::system("start an agent", cause))
}

/// Its standard output ends once it is ready, and holds the cause if it could not start.
pub(crate) fn start_supervisor(data_dir: &Path, max_running: u32) -> Result<Child> {
    start(SUPERVISOR, data_dir, &max_running.to_string(), Stdio::piped())
        .map_err(|cause| Error::system("start the supervisor", cause))
}

/// The program and arguments that lead to a keeper.
pub(crate) fn keeper(data_dir: &Path) -> io::Result<(PathBuf, Vec<OsString>)> {
    Ok((program()?.get_program().into(), vec![KEEPER.into(), data_dir.into()]))
}

/// The shell command by which a keeper starts a bridge.
pub(crate) fn bridge_command() -> io::Result<String> {
    let program = program()?.get_program().to_string_lossy().into_owned();
    let program = match program.strip_prefix("/proc/self/") {
        // To the shell that would be the shell. Its parent is the keeper.
        Some(rest) => format!("/proc/$PPID/{rest}"),
        None => shlex::try_quote(&program).map_err(io::Error::other)?.into_owned(),
    };
    Ok(format!(r#"exec {program} {BRIDGE} "$BASIS_TASKS_DATA_DIR" "${}""#, agent::TASK_ID_VARIABLE))
}

/// The shell command that runs a tool of this very program, whichever program the agent is.
pub(crate) fn tool_command(name: &str) -> io::Result<String> {
    let program = std::env::current_exe()?;
    let program = program.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
    let quote = |word| shlex::try_quote(word).map_err(io::Error::other);
    Ok(format!(r#"exec {} {TOOL} "$BASIS_TASKS_DATA_DIR" {}"#, quote(program)?, quote(name)?))
}

/// Keeps a child that outlives its use from becoming a zombie in a long-lived caller.
pub(crate) fn reap_later(mut child: Child) {
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
}
