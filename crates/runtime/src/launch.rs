//! Starts the background processes. Each is this program again, started with a hidden first argument.

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use basis_tasks_core::TaskId;
use basis_tasks_model::Keys;

use crate::{Env, Error, Result, diagnostics, options::Connections, umask, variables};

pub(crate) const SUPERVISOR: &str = "__supervisor";
pub(crate) const AGENT: &str = "__agent";
pub(crate) const KEEPER: &str = "__keeper";
pub(crate) const TOOL: &str = "__tool";
pub(crate) const BRIDGE: &str = "__bridge";
/// All that a background process keeps of its starter's environment.
const PASSED_ON: [&str; 2] = [diagnostics::LEVEL_VARIABLE, variables::WATCH_VARIABLE];
/// Set by a hand-over, so that there is one at most, even if the recorded path has become a link.
const HANDED_OVER: &str = "BASIS_TASKS_HANDED_OVER";

/// Whether this executable serves the roles, or `basis-tasks` on the `PATH` must. It is global because
/// `serve_roles()` and `Tasks::open` share no value through which the first could tell the second.
static IS_SERVING: AtomicBool = AtomicBool::new(false);

pub(crate) fn mark_serving() {
    IS_SERVING.store(true, Ordering::Relaxed);
}

pub(crate) fn is_serving() -> bool {
    IS_SERVING.load(Ordering::Relaxed)
}

fn program() -> io::Result<Command> {
    if is_serving() {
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

/// What a task's commands get of `env`: no key, and none of our own settings.
pub(crate) fn command_env(mut env: Env, keys: &Keys, id: &TaskId, data_dir: &Path) -> Env {
    env.retain(|name, value| {
        !keys.is_withheld(name, value) && name != Connections::VARIABLE && name != umask::VARIABLE
    });
    env.insert(variables::TASK_ID_VARIABLE.into(), id.as_str().into());
    env.insert("BASIS_TASKS_DATA_DIR".into(), data_dir.into());
    env
}

/// The shell command by which a keeper starts a bridge.
pub(crate) fn bridge_command() -> io::Result<String> {
    let program = program()?.get_program().to_string_lossy().into_owned();
    let program = match program.strip_prefix("/proc/self/") {
        // To the shell that would be the shell. Its parent is the keeper.
        Some(rest) => format!("/proc/$PPID/{rest}"),
        None => shlex::try_quote(&program).map_err(io::Error::other)?.into_owned(),
    };
    Ok(format!(r#"exec {program} {BRIDGE} "$BASIS_TASKS_DATA_DIR" "${}""#, variables::TASK_ID_VARIABLE))
}

/// The shell command that runs a tool of `program`, whichever program the agent is.
pub(crate) fn tool_command(program: &str, name: &str) -> io::Result<String> {
    let quote = |word| shlex::try_quote(word).map_err(io::Error::other);
    Ok(format!(r#"exec {} {TOOL} "$BASIS_TASKS_DATA_DIR" {}"#, quote(program)?, quote(name)?))
}

/// Whether the task's agent should be `program`, which this process is not.
pub(crate) fn should_hand_over(program: &str) -> bool {
    std::env::var_os(HANDED_OVER).is_none()
        && std::env::current_exe().is_ok_and(|own| own != Path::new(program))
}

/// Replaces this agent with one of `program`, under the same pid. It returns only if that cannot be run.
pub(crate) fn hand_over(program: &str, data_dir: &Path, id: &TaskId) -> io::Error {
    Command::new(program).arg(AGENT).arg(data_dir).arg(id.as_str()).env(HANDED_OVER, "1").exec()
}

/// Keeps a child that outlives its use from becoming a zombie in a long-lived caller.
pub(crate) fn reap_later(mut child: Child) {
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
}
