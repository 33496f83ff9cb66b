//! Who answers a task's messages, and what an outside agent cannot be held to.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use basis_tasks_acp::{preset, preset_names, why_rules_cannot_hold};
use basis_tasks_core::{Agent, Level, OnCrash, OutsideAgent, Settings};
use serde_json::Value as Json;

use super::{
    BadSetting, Config, Env, Options,
    confinement::rules_to_hold,
    expand_home, flag,
    keys::{normal, one_of, unknown_key},
    value::Value,
    variable,
};

const OWN_AGENTS: [(&str, Agent); 2] = [("builtin", Agent::Builtin), ("shell", Agent::Shell)];
const FORM: &str = r#"write [agents.NAME], and under it command = ["program", "argument"]"#;

/// An `[agents.NAME]` table. For a preset's name it changes only what it sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct AgentEntry {
    command: Vec<String>,
    pub env: BTreeMap<String, String>,
    state: Vec<PathBuf>,
}

pub(super) fn read_entries(json: &Json, env: &Env) -> Result<BTreeMap<String, AgentEntry>, String> {
    let entry = |(name, json): (&String, &Json)| {
        let entry =
            read_entry(&name.to_lowercase(), json, env).map_err(|problem| format!("{name}: {problem}"))?;
        Ok((name.to_lowercase(), entry))
    };
    json.as_object().ok_or(FORM)?.iter().map(entry).collect()
}

fn read_entry(name: &str, json: &Json, env: &Env) -> Result<AgentEntry, String> {
    let (mut entry, mut args) = (AgentEntry::default(), Vec::new());
    for (key, json) in json.as_object().ok_or(FORM)? {
        match (normal(key).as_str(), json) {
            ("command", Json::String(line)) if !Path::new(line).is_file() => {
                entry.command = shlex::split(line).ok_or("command: a quotation is not closed")?;
            }
            ("command", _) => entry.command = Vec::from_json(json)?,
            ("args", _) => args = Vec::from_json(json)?,
            ("state", _) => {
                entry.state =
                    Vec::<PathBuf>::from_json(json)?.iter().map(|path| expand_home(path, env)).collect();
                if !entry.state.iter().all(|folder| folder.is_absolute()) {
                    return Err("state: write each folder's whole path, or one that begins with ~/".into());
                }
            }
            ("env", Json::Object(table)) => {
                let pairs = table.iter().map(|(name, value)| Ok((name.clone(), String::from_json(value)?)));
                entry.env = pairs.collect::<Result<_, String>>()?;
            }
            ("env", _) => return Err(r#"write env = { NAME = "value" }"#.into()),
            (key, _) => {
                return Err(format!("{key}: {}", unknown_key(key, &["command", "args", "env", "state"])));
            }
        }
    }
    if OWN_AGENTS.iter().any(|(own, _)| *own == name) {
        return Err("this name is taken; choose another".into());
    }
    if entry.command.is_empty() {
        entry.command = preset(name).ok_or(FORM)?.0.command;
    }
    entry.command[0] = expand_home(Path::new(&entry.command[0]), env).to_string_lossy().into();
    entry.command.extend(args);
    Ok(entry)
}

/// `layers` begins with the flags. Only they can name an outside agent's model: the others speak of ours.
pub(super) fn choose(
    layers: &[&Options],
    config: &Config,
    workdir: &Path,
    env: &Env,
) -> Result<Agent, BadSetting> {
    let name = layers.iter().find_map(|layer| layer.agent.as_deref()).unwrap_or("builtin");
    if let Some((_, own)) = OWN_AGENTS.into_iter().find(|(own, _)| *own == normal(name)) {
        return match layers[0].fallback_agent {
            Some(_) => {
                Err(BadSetting::new("--fallback-agent", "only an outside agent can fall back to another"))
            }
            None => Ok(own),
        };
    }
    let find = |key, name: &str| {
        find(name, config, workdir, env).map_err(|problem| BadSetting::new(flag(key), problem))
    };
    let mut agents = vec![find("agent", name)?];
    for name in layers.iter().find_map(|layer| layer.fallback_agent.as_deref()).unwrap_or_default() {
        agents.push(find("fallback_agent", name)?);
    }
    Ok(Agent::Outside(agents))
}

fn find(name: &str, config: &Config, workdir: &Path, env: &Env) -> Result<OutsideAgent, String> {
    let name = name.trim().to_lowercase();
    let entry = config.agents.get(&name);
    let (command, next_step) = match (entry, preset(&name)) {
        (Some(entry), _) => (entry.command.clone(), format!("fix [agents.{name}] in {}", config.file_name())),
        (None, Some((agent, package))) => {
            (agent.command, format!("install it with `npm install -g {package}`"))
        }
        (None, None) => {
            let own = OWN_AGENTS.map(|(own, _)| own).into_iter().chain(preset_names());
            let known: Vec<_> =
                own.map(|name| -> &str { name }).chain(config.agents.keys().map(String::as_str)).collect();
            return Err(format!(
                "{}, or add [agents.NAME] to {}",
                one_of(&name, "an agent", &known),
                config.file_name()
            ));
        }
    };
    let own_path = entry.and_then(|entry| entry.env.get("PATH")).map(Into::into);
    let path = own_path.or_else(|| variable(env, "PATH").cloned()).unwrap_or_else(|| "/usr/bin:/bin".into());
    let program = &command[0];
    let is_found = if program.contains('/') {
        is_program(&workdir.join(program))
    } else {
        std::env::split_paths(&path).any(|folder| is_program(&workdir.join(folder).join(program)))
    };
    if !is_found {
        return Err(format!("{name} needs the program `{program}`, which was not found; {next_step}"));
    }
    let state = entry.map(|entry| entry.state.clone()).unwrap_or_default();
    Ok(OutsideAgent { name, command, model: None, state })
}

pub(super) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether `name` is how `agent` would be asked for.
pub(super) fn is_named(agent: &Agent, name: &str) -> bool {
    match agent {
        Agent::Outside(agents) => {
            agents.first().is_some_and(|first| first.name.eq_ignore_ascii_case(name.trim()))
        }
        own => OWN_AGENTS.contains(&(&normal(name), own.clone())),
    }
}

/// Gives an outside agent the flags that choose a model, and returns those that are left for ours.
pub(super) fn take_models(agent: &mut Agent, flags: &Options) -> Options {
    let mut rest = flags.clone();
    if let Agent::Outside(agents) = agent
        && let Some(first) = agents.first_mut()
    {
        first.model = rest.model.take().or(first.model.take());
        if let Some(models) = rest.fallback_model.take() {
            let first = first.clone();
            let others = agents.split_off(1).into_iter().filter(|other| other.name != first.name);
            agents
                .extend(models.into_iter().map(|model| OutsideAgent { model: Some(model), ..first.clone() }));
            agents.extend(others);
        }
    }
    rest
}

/// Refuses each setting that would be a promise which we cannot keep for an outside agent.
pub(super) fn check(settings: &Settings, flags: &Options) -> Result<(), BadSetting> {
    let Agent::Outside(agents) = &settings.agent else { return Ok(()) };
    const SPENDING: &str =
        "it does not tell how often it asks its model; use --token-budget or --time-budget";
    const GOES_ON: &str = "it does not wait after a call; use --ask-before or --check";
    const ITS_OWN: &str = "it has its own setting for this";
    let (policy, budgets) = (&settings.policy, &settings.budgets);
    let has_no_reviewer = settings.validate < Level::Full;
    for agent in agents {
        let Some(why) = why_rules_cannot_hold(agent) else { continue };
        let rules = [("deny", policy.deny.clone()), ("ask_before", rules_to_hold(agent, policy))];
        if let Some((key, _)) = rules.iter().find(|(_, rules)| !rules.0.is_empty()) {
            return Err(BadSetting::new(
                flag(key),
                format!("this cannot be enforced for {}: {why}", agent.name),
            ));
        }
    }
    let refusals = [
        (
            "network",
            policy.network == basis_tasks_core::Network::Off,
            "it needs the network for its model, and its commands run in the same sandbox",
        ),
        ("ask_after", !policy.ask_after.0.is_empty(), GOES_ON),
        ("check_after", !settings.check_after.is_empty(), GOES_ON),
        ("step_budget", budgets.steps.is_some(), SPENDING),
        (
            "on_crash",
            settings.on_crash == OnCrash::Restart,
            "it cannot forget half a turn; use auto or ask_user",
        ),
        ("system_prompt", flags.system_prompt.is_some(), ITS_OWN),
        ("append_system_prompt", flags.append_system_prompt.is_some(), ITS_OWN),
        ("provider", flags.provider.is_some() && has_no_reviewer, ITS_OWN),
        ("base_url", flags.base_url.is_some() && has_no_reviewer, ITS_OWN),
        ("header", flags.header.is_some() && has_no_reviewer, ITS_OWN),
        ("extra_body", flags.extra_body.is_some() && has_no_reviewer, ITS_OWN),
        ("key_command", flags.key_command.is_some() && has_no_reviewer, ITS_OWN),
        ("effort", flags.effort.is_some(), ITS_OWN),
        ("max_output_tokens", flags.max_output_tokens.is_some(), ITS_OWN),
        ("context_window", flags.context_window.is_some(), ITS_OWN),
        ("clear_outputs_at", flags.clear_outputs_at.is_some(), ITS_OWN),
    ];
    match (refusals.into_iter().find(|(_, is_set, _)| *is_set), agents.first()) {
        (Some((key, _, why)), Some(agent)) => {
            Err(BadSetting::new(flag(key), format!("this cannot be enforced for {}: {why}", agent.name)))
        }
        _ => Ok(()),
    }
}
