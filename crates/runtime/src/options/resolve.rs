//! A task's settings: at spawn from flags, environment and config file, and on resume from flags.

use std::{path::Path, sync::Arc};

use basis_tasks_core::{
    Agent, HostFacts, Level, ModelContext, ModelSpec, Program, Settings, Sources, Timestamp,
    builtin_tools_for, protect,
};

use super::{
    BadSetting, Config, Connections, Env, Options,
    apply::{apply, folder},
    extras, flag, models, outside,
    sources::git_head,
    variable,
};

/// The settings that `BASIS_TASKS_` and the key in capitals also names.
const IN_ENVIRONMENT: [&str; 5] = ["provider", "base_url", "model", "stream_timeout", "max_retries"];

#[derive(Debug)]
pub(crate) struct Resolved {
    pub settings: Settings,
    pub model_context: ModelContext,
    /// `--append-system-prompt`, which goes after the instructions.
    pub appended_prompt: Option<String>,
    pub sources: Sources,
    pub connections: Connections,
    pub warnings: Vec<String>,
}

/// The settings of a new task. A child starts from its parent's, which are already resolved.
pub(crate) fn resolve(
    options: &Options,
    workdir: &Path,
    env: &Env,
    parent: Option<&Settings>,
    program: Option<&Arc<Program>>,
    now: Timestamp,
) -> Result<Resolved, BadSetting> {
    let config = Config::load(env)?;
    let from_env = from_environment(env)?;
    let mut settings = parent.map(inherited).unwrap_or_default();
    settings.workdir = working_directory(workdir)?;
    settings.program = program.cloned().or(settings.program);
    if parent.is_none() {
        settings.shell = super::shell::default(env);
        apply(&config.defaults, &mut settings, env, now)
            .map_err(|(key, problem)| BadSetting::new(config.origin(key), problem))?;
        apply(&from_env, &mut settings, env, now)
            .map_err(|(key, problem)| BadSetting::new(variable_name(key), problem))?;
    }
    apply_flags(options, &mut settings, env, now)?;
    if let Some(parent) = parent {
        settings.confine(parent);
        settings.protect =
            protect::inherit(&parent.protect, &parent.workdir, &settings.protect, &settings.workdir);
        if settings.workdir != parent.workdir {
            settings.policy.anchor_to(&parent.policy, &parent.workdir);
        }
    }

    let no_defaults = Options::default();
    let agent_defaults = if parent.is_none() { &config.defaults } else { &no_defaults };
    settings.agent = outside::choose(&[options, agent_defaults], &config, &settings.workdir, env)?;
    outside::check(&settings, options)?;
    let options = &outside::take_models(&mut settings.agent, options);

    if settings.models.is_empty()
        && needs_model(&settings)
        && options.provider.is_none()
        && options.base_url.is_none()
    {
        settings.models.extend(settings.program.as_ref().and_then(|program| program.model_spec()));
    }
    let layers = [options, &from_env, &config.defaults];
    let extras_for = |models: &[ModelSpec]| extras::choose(options, &config, parent, models.first(), env);
    let choose_models = |env: &Env| {
        if !settings.models.is_empty() {
            models::change(&settings.models, options, env)
        } else if needs_model(&settings) || models::is_named(options) {
            models::choose(&layers, env)
        } else {
            Ok(Vec::new())
        }
    };
    // Whether a key command stands in for a missing key depends on the server that is chosen.
    settings.models =
        choose_models(env).or_else(|error| match choose_models(&extras::with_key(true, env)) {
            Ok(models) if extras_for(&models)?.key_command.is_some() => Ok(models),
            _ => Err(error),
        })?;
    let extras = extras_for(&settings.models)?;
    models::add_prices(&mut settings, &config)?;

    let mut sources = Sources { git_head: git_head(&settings.workdir), ..Sources::default() };
    sources.files.extend(config.path.clone().map(|path| (path, config.digest.clone())));
    let model_context = if settings.agent == Agent::Builtin {
        let replacement = layers.iter().find_map(|layer| layer.system_prompt.as_deref());
        model_context(replacement, &settings)
    } else {
        ModelContext::default()
    };
    let appended_prompt = layers.iter().find_map(|layer| layer.append_system_prompt.clone());
    let follows_parent =
        parent.is_some() && !extras::is_named(options) && extras == Connections::of(env).extras;
    let mut warnings = Vec::new();
    let connections = Connections::gather(options, &config, &settings, env, &mut sources, &mut warnings)?;
    let connections = Connections { extras, follows_parent, ..connections };
    settings.mcp_servers = connections.mcp_servers.keys().cloned().collect();
    sources.files.retain(|path, _| path.to_str().is_some());
    Ok(Resolved { settings, model_context, appended_prompt, sources, connections, warnings })
}

/// The settings after `resume`. Only what `options` names changes, whatever the config file says now.
pub(crate) fn amend(
    current: &Settings,
    options: &Options,
    workdir: Option<&Path>,
    env: &Env,
    now: Timestamp,
) -> Result<Settings, BadSetting> {
    let fixed = [
        ("agent", options.agent.as_ref().is_some_and(|name| !outside::is_named(&current.agent, name))),
        ("profile", options.profile.is_some()),
        ("fallback_agent", options.fallback_agent.is_some()),
        ("mcp_config", options.mcp_config.is_some()),
        ("listener", options.listener.is_some_and(|listener| listener != current.listener)),
        ("system_prompt", options.system_prompt.is_some()),
        ("append_system_prompt", options.append_system_prompt.is_some()),
    ];
    if let Some((key, _)) = fixed.iter().find(|(_, is_changed)| *is_changed) {
        return Err(BadSetting::new(flag(key), "this is fixed at spawn; spawn a new task to change it"));
    }

    let mut settings = current.clone();
    if let Some(workdir) = workdir {
        settings.workdir = working_directory(workdir)?;
    }
    apply_flags(options, &mut settings, env, now)?;
    outside::check(&settings, options)?;
    let connections = Connections::of(env);
    let env = &*extras::with_key(connections.extras.key_command.is_some(), env);
    let options = &outside::take_models(&mut settings.agent, options);
    if !settings.models.is_empty() {
        settings.models = models::change(&settings.models, options, env)?;
    } else if models::is_named(options) || (needs_model(&settings) && !needs_model(current)) {
        settings.models = models::choose(&[options], env)?;
    }
    if options.cost_budget.is_some() || settings.models != current.models || settings.agent != current.agent {
        // A price that the task lacks can come from nowhere else. Those that it has stay.
        models::add_prices(&mut settings, &Config::load(env)?)?;
    }
    Ok(settings)
}

/// What a child takes over. What judges or reports the parent's own answer stays with the parent, and
/// so do its budgets, on which the child draws.
fn inherited(parent: &Settings) -> Settings {
    let Settings { agent, listener, validate, checks, notify, budgets, protect, .. } = Settings::default();
    Settings { agent, listener, validate, checks, notify, budgets, protect, ..parent.clone() }
}

fn needs_model(settings: &Settings) -> bool {
    settings.agent == Agent::Builtin || settings.validate == Level::Full
}

fn working_directory(path: &Path) -> Result<std::path::PathBuf, BadSetting> {
    folder(path).map_err(|problem| BadSetting::new("cannot work there", problem))
}

fn apply_flags(options: &Options, to: &mut Settings, env: &Env, now: Timestamp) -> Result<(), BadSetting> {
    apply(options, to, env, now).map_err(|(key, problem)| BadSetting::new(flag(key), problem))
}

fn variable_name(key: &str) -> String {
    format!("BASIS_TASKS_{}", key.to_uppercase())
}

fn from_environment(env: &Env) -> Result<Options, BadSetting> {
    let mut options = Options::default();
    for key in IN_ENVIRONMENT {
        let name = variable_name(key);
        if let Some(value) = variable(env, &name) {
            let text = value.to_str().ok_or_else(|| BadSetting::new(&name, "it is not UTF-8"))?;
            options.set(key, &text.trim().into()).map_err(|problem| BadSetting::new(&name, problem))?;
        }
    }
    Ok(options)
}

const SYSTEM_PROMPT: &str = include_str!("system_prompt.txt");

/// The prompt holds no clock and no directory, so providers can cache it across tasks.
fn model_context(replacement: Option<&str>, settings: &Settings) -> ModelContext {
    let system = format!("{} on {}", std::env::consts::OS, std::env::consts::ARCH);
    ModelContext {
        system: replacement.unwrap_or(SYSTEM_PROMPT).trim().into(),
        tools: builtin_tools_for(&settings.shell).into(),
        host: Some(HostFacts { system, branch: super::git_branch(&settings.workdir) }),
        ..ModelContext::default()
    }
}
