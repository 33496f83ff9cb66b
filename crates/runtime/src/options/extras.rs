//! A task's own headers, body fields and key command, and which server they are meant for.

use std::borrow::Cow;

use basis_tasks_core::{Agent, ModelSpec, SandboxMode, Settings};
use basis_tasks_model::{Extras, PRIMARY_KEY, is_same_server, provider_name};

use super::{BadSetting, Config, Connections, Env, Options, apply::Refusal, flag};

/// As a header or a key command, it takes away those that would otherwise apply.
const NONE: &str = "none";

pub(super) fn is_named(options: &Options) -> bool {
    options.header.is_some() || options.extra_body.is_some() || options.key_command.is_some()
}

/// The extras of a new task whose first model is `first`: the flags', over the parent's, over the
/// config file's. The last two count only for the server that they were set for.
pub(super) fn choose(
    flags: &Options,
    config: &Config,
    parent: Option<&Settings>,
    first: Option<&ModelSpec>,
    env: &Env,
) -> Result<Extras, BadSetting> {
    let mut extras = Extras::default();
    if let Some(parent) = parent.filter(|parent| share_a_server(parent.models.first(), first)) {
        extras = Connections::of(env).extras;
        // A task without a model left out what the config file has for one server.
        if parent.models.is_empty() && extras.is_empty() && is_configs_server(config, first) == Some(true) {
            apply_config(config, &mut extras)?;
        }
    } else if is_configs_server(config, first).unwrap_or(parent.is_none()) {
        apply_config(config, &mut extras)?;
    }
    let is_confined =
        |parent: &Settings| parent.policy.sandbox != SandboxMode::Off && parent.agent != Agent::Workflow;
    if flags.key_command.is_some() && parent.is_some_and(is_confined) {
        return Err(BadSetting::new(
            "--key-command",
            "it would run outside the parent's sandbox; leave it out",
        ));
    }
    apply(flags, &mut extras).map_err(|(key, problem)| BadSetting::new(flag(key), problem))?;
    Ok(extras)
}

/// Saves in `env` the extras that `options` names, and says whether that changed any.
pub(crate) fn amend_extras(options: &Options, env: &mut Env) -> Result<bool, BadSetting> {
    let old = Connections::of(env);
    let mut new = old.clone();
    apply(options, &mut new.extras).map_err(|(key, problem)| BadSetting::new(flag(key), problem))?;
    if new == old {
        return Ok(false);
    }
    Connections { follows_parent: false, ..new }.save_in(env);
    Ok(true)
}

/// Refuses a move to another server that would take the old one's headers or key command along unasked.
pub(crate) fn keep_secrets_on_server(
    options: &Options,
    old: &Settings,
    new: &Settings,
    env: &Env,
) -> Result<(), BadSetting> {
    let extras = Connections::of(env).extras;
    let unnamed = [
        (options.header.is_none() && !extras.headers.is_empty()).then_some("header"),
        (options.key_command.is_none() && extras.key_command.is_some()).then_some("key_command"),
    ];
    let moves = !share_a_server(old.models.first(), new.models.first());
    let Some(key) = unnamed.into_iter().flatten().next().filter(|_| moves) else { return Ok(()) };
    Err(BadSetting::new(
        flag(key),
        format!("the task has one for its old server; give it again for the new one, or give `{NONE}`"),
    ))
}

/// A task without a model names no server, so what it has is for any.
pub(crate) fn share_a_server(first: Option<&ModelSpec>, second: Option<&ModelSpec>) -> bool {
    first.zip(second).is_none_or(|(first, second)| is_same_server(&first.base_url, &second.base_url))
}

/// `env` as a check for a key should see it: a key command counts as a key.
pub(super) fn with_key(has_key_command: bool, env: &Env) -> Cow<'_, Env> {
    let mut env = Cow::Borrowed(env);
    if has_key_command {
        env.to_mut().insert(PRIMARY_KEY.into(), "unused".into());
    }
    env
}

/// `None` if the config file names no server.
fn is_configs_server(config: &Config, first: Option<&ModelSpec>) -> Option<bool> {
    match (&config.defaults.base_url, &config.defaults.provider) {
        (Some(url), _) => Some(first.is_some_and(|first| is_same_server(url.trim(), &first.base_url))),
        (None, Some(name)) => {
            Some(first.is_some_and(|first| provider_name(name.trim()) == Some(&first.provider)))
        }
        (None, None) => None,
    }
}

fn apply_config(config: &Config, extras: &mut Extras) -> Result<(), BadSetting> {
    apply(&config.defaults, extras).map_err(|(key, problem)| BadSetting::new(config.origin(key), problem))
}

fn apply(options: &Options, to: &mut Extras) -> Result<(), Refusal> {
    if let Some(lines) = &options.header {
        to.headers = lines.iter().filter(|line| *line != NONE).cloned().collect();
        to.headers
            .iter()
            .try_for_each(|line| Extras::check_header(line))
            .map_err(|problem| ("header", problem))?;
    }
    if let Some(text) = &options.extra_body {
        to.body = Extras::parse_body(text).map_err(|problem| ("extra_body", problem))?;
    }
    if let Some(text) = &options.key_command {
        let command = super::apply::command(text.clone()).map_err(|problem| ("key_command", problem))?;
        to.key_command = Some(command).filter(|command| command != NONE);
    }
    Ok(())
}
