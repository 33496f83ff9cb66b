//! Lays one set of options over settings, and refuses the values that could never work.

use std::path::{Path, PathBuf};

use basis_tasks_core::{
    CheckAfter, Deadline, Level, Network, Policy, SandboxMode, Settings, Timestamp, ToolSet, ToolSpec,
    builtin_tools, protect::Glob, rules::Rule,
};

use super::{
    Env, Options,
    connections::is_mcp_name,
    expand_home,
    keys::{normal, one_of},
};

/// Empties a list.
pub(super) const NONE: &str = "none";

/// The key at fault, and what is wrong with its value.
pub(super) type Refusal = (&'static str, String);

/// Everything but the agent, the models and the system prompt, which take all layers at once.
pub(super) fn apply(options: &Options, to: &mut Settings, env: &Env, now: Timestamp) -> Result<(), Refusal> {
    /// If the option is set, reads it into its place. `into` wraps it where the place is optional.
    macro_rules! take {
        ($key:ident, $read:expr => $place:expr) => {
            if let Some(value) = options.$key.clone() {
                $place = $read(value).map_err(|problem: String| (stringify!($key), problem))?.into();
            }
        };
    }
    let deadline = |after_ms| Ok(Deadline { at: now + above_zero(after_ms)?, after_ms });
    let added: Vec<_> = to.program.iter().flat_map(|it| &it.tools).map(|tool| tool.spec.clone()).collect();
    let (tools, rules) = (|lists| tools(lists, &added), |lists| rules(lists, &added));
    let checks_after = |words| checks_after(words, &added);
    let workdir = to.workdir.clone();
    let folders = |paths: Vec<PathBuf>| -> Result<Vec<_>, _> {
        paths.iter().map(|path| folder(&workdir.join(expand_home(path, env)))).collect()
    };
    let hidden = |paths: Vec<PathBuf>| -> Result<Vec<_>, _> {
        let named = paths.iter().filter(|path| path.as_os_str() != NONE);
        named.map(|path| path_to_hide(&expand_home(path, env), &workdir)).collect()
    };

    for (key, name) in
        [("provider", &options.provider), ("base_url", &options.base_url), ("model", &options.model)]
    {
        if name.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err((key, "it is blank; give a value, or leave it out".into()));
        }
    }
    take!(effort, effort => to.effort);
    take!(max_output_tokens, above_zero => to.max_output_tokens);
    take!(context_window, above_zero => to.context_window);
    take!(clear_outputs_at, Ok => to.clear_outputs_at);
    take!(stream_timeout, above_zero => to.stream_timeout);
    take!(max_retries, Ok => to.max_retries);
    take!(wait_for_reset, Ok => to.wait_for_reset);

    take!(listener, Ok => to.listener);
    take!(shell, |name: String| super::shell::named(&name, &workdir, env) => to.shell);
    take!(command_timeout, above_zero => to.command_timeout);
    take!(max_turn_replies, above_zero => to.max_turn_replies);
    take!(max_children, above_zero => to.max_children);
    take!(on_crash, Ok => to.on_crash);
    take!(notify, command => to.notify);

    take!(ask_before, rules => to.policy.ask_before);
    take!(ask_after, tools => to.policy.ask_after);
    take!(deny, rules => to.policy.deny);
    take!(sandbox, Ok => to.policy.sandbox);
    take!(allow_write, folders => to.policy.allow_write);
    take!(allow, rules => to.policy.allow);
    take!(ask_timeout, above_zero => to.policy.ask_timeout);
    take!(hide, hidden => to.policy.hide);
    take!(network, Ok => to.policy.network);
    imply_sandbox(options, &mut to.policy)?;

    take!(step_budget, above_zero => to.budgets.steps);
    take!(token_budget, above_zero => to.budgets.tokens);
    take!(cost_budget, above_zero => to.budgets.cost);
    take!(time_budget, above_zero => to.budgets.time_ms);
    take!(deadline, deadline => to.budgets.deadline);

    take!(validate, Ok => to.validate);
    take!(check, commands => to.checks);
    take!(check_after, checks_after => to.check_after);
    let protected = to.protect.clone();
    take!(protect, |globs| add_globs(protected, globs, &workdir) => to.protect);
    take!(on_invalid, not_empty => to.on_invalid);
    if options.check.as_ref().is_some_and(|checks| !checks.is_empty()) {
        if options.validate.is_some_and(|level| level < Level::Strict) {
            return Err(("validate", "no check would run at this level; use strict or full".into()));
        }
        to.validate = to.validate.max(Level::Strict);
    }
    Ok(())
}

/// Only a sandbox can hide a path or cut off the network. `--sandbox off` lifts what earlier layers set.
fn imply_sandbox(options: &Options, policy: &mut Policy) -> Result<(), Refusal> {
    let key = match (&options.hide, options.network) {
        (Some(_), _) if !policy.hide.is_empty() => Some("hide"),
        (_, Some(Network::Off)) => Some("network"),
        _ => None,
    };
    match (key, options.sandbox) {
        (Some(key), Some(SandboxMode::Off)) => {
            return Err((
                key,
                "this cannot be enforced with the sandbox off; leave out one of the two".into(),
            ));
        }
        (Some(_), _) => policy.sandbox = policy.sandbox.max(SandboxMode::Workspace),
        (None, Some(SandboxMode::Off)) => (policy.hide, policy.network) = (Vec::new(), Network::On),
        (None, _) => {}
    }
    Ok(())
}

fn path_to_hide(path: &Path, workdir: &Path) -> Result<PathBuf, String> {
    let whole: PathBuf = workdir.join(path).components().collect();
    if path.starts_with("~") {
        Err(format!("HOME is not set, so {} names nothing; give the whole path", path.display()))
    } else if whole.to_str().is_none() {
        Err(format!("the name of {} is not UTF-8", whole.display()))
    } else if !whole.exists() && path.to_string_lossy().contains(['*', '$']) {
        Err(format!("{} does not exist, and no glob or variable is expanded; name each path", path.display()))
    } else {
        Ok(whole)
    }
}

/// An absolute path without links, to a folder that exists.
pub(super) fn folder(path: &Path) -> Result<PathBuf, String> {
    match path.canonicalize() {
        Ok(real) if !real.is_dir() => Err(format!("{} is not a folder", path.display())),
        Ok(real) if real.to_str().is_none() => Err(format!("the name of {} is not UTF-8", real.display())),
        Ok(real) => Ok(real),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(format!("the folder {} does not exist", path.display()))
        }
        Err(error) => Err(format!("cannot use {}: {error}", path.display())),
    }
}

fn above_zero<T: Default + PartialOrd>(value: T) -> Result<T, String> {
    if value > T::default() { Ok(value) } else { Err("it must be more than 0".into()) }
}

fn not_empty<T>(list: Vec<T>) -> Result<Vec<T>, String> {
    if list.is_empty() { Err("the list is empty; name at least one".into()) } else { Ok(list) }
}

fn effort(level: String) -> Result<String, String> {
    let (word, known) = (normal(&level), basis_tasks_model::effort_levels());
    if known.contains(&word.as_str()) { Ok(word) } else { Err(one_of(&level, "an effort", known)) }
}

/// A blank command exits 0, so as a check it would pass anything.
pub(super) fn command(text: String) -> Result<String, String> {
    if text.trim().is_empty() {
        Err("the command is blank".into())
    } else if text.contains('\0') {
        Err("a command cannot hold a NUL character".into())
    } else {
        Ok(text)
    }
}

fn commands(texts: Vec<String>) -> Result<Vec<String>, String> {
    texts.into_iter().map(command).collect()
}

/// Each layer adds to those below it, so that one more glob unprotects nothing. `none` drops those before it.
fn add_globs(mut all: Vec<String>, globs: Vec<String>, workdir: &Path) -> Result<Vec<String>, String> {
    for glob in globs {
        Glob::new(&glob).map_err(|problem| format!("{glob:?} is not a glob like 'tests/**': {problem}"))?;
        // As a path from the working directory, it means a worktree's copy too.
        let glob = match Path::new(&glob).strip_prefix(workdir) {
            Ok(rest) => Path::new(".").join(rest).display().to_string(),
            Err(_) => glob,
        };
        if glob == NONE {
            all.clear();
        } else if !all.contains(&glob) {
            all.push(glob);
        }
    }
    Ok(all)
}

fn checks_after(words: Vec<String>, added: &[ToolSpec]) -> Result<Vec<CheckAfter>, String> {
    let (pairs, []) = words.as_chunks() else {
        return Err(r#"it takes tools and a command, such as ["edit_file", "cargo check"]"#.into());
    };
    let check = |[names, text]: &[String; 2]| {
        Ok(CheckAfter { tools: tools(vec![names.clone()], added)?, command: command(text.clone())? })
    };
    pairs.iter().map(check).collect()
}

fn tools(lists: Vec<String>, added: &[ToolSpec]) -> Result<ToolSet, String> {
    let set = rules(lists, added)?;
    if set.has_patterns() { Err("this takes only tool names, with no pattern".into()) } else { Ok(set) }
}

fn rules(lists: Vec<String>, added: &[ToolSpec]) -> Result<ToolSet, String> {
    let builtin = [builtin_tools(), added.to_vec()].concat();
    let known: Vec<_> = builtin.iter().map(|tool| tool.name.as_str()).chain([ToolSet::ALL, NONE]).collect();
    let mut set = ToolSet::default();
    for rule in lists.iter().flat_map(|list| Rule::list(list)) {
        let found = known.iter().copied().find(|tool| normal(tool) == normal(rule.tool));
        let rule = Rule { tool: found.unwrap_or(rule.tool), ..rule };
        let is_known = found.is_some() || is_mcp_name(rule.tool);
        if !is_known && !rule.tool.contains(['(', ')']) {
            return Err(one_of(rule.tool, "a tool", &known));
        }
        rule.check()?;
        set.0.insert(rule.to_string());
    }
    set.0.remove(NONE);
    Ok(set)
}
