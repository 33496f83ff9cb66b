//! How a task reaches its model, MCP servers and outside agents. Tokens stand here, so the log has none of it.

use std::{collections::BTreeMap, path::Path};

use basis_tasks_core::{Agent, MCP_PREFIX, SandboxMode, Settings, Sources};
use basis_tasks_mcp::{Importer, ServerConfigs, Variables};
use basis_tasks_model::Extras;
use serde::{Deserialize, Serialize};

use super::{BadSetting, Config, Env, Options, expand_home, sources::read_text};

/// As a file's name, it leaves out the config file's servers.
const NONE: &str = "none";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Connections {
    pub mcp_servers: ServerConfigs,
    /// What each outside agent's environment gains.
    pub agent_env: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    pub extras: Extras,
    /// Whether `extras` are the parent's, and so change when those do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_parent: bool,
    /// The `header` keys of a workflow's steps, by step. The workflow itself is in the log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub step_headers: BTreeMap<String, serde_json::Value>,
}

impl Connections {
    /// Its place in the task's saved environment. No command is given it.
    pub const VARIABLE: &str = "BASIS_TASKS_CONNECTIONS";

    pub fn of(saved: &Env) -> Self {
        let text = super::variable(saved, Self::VARIABLE).and_then(|text| text.to_str());
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn save_in(&self, env: &mut Env) {
        match serde_json::to_string(self) {
            Ok(text) if *self != Self::default() => env.insert(Self::VARIABLE.into(), text.into()),
            _ => env.remove(std::ffi::OsStr::new(Self::VARIABLE)),
        };
    }

    /// A child's, after its parent's environment has changed to `parents`.
    pub fn following(mut self, parents: &Env, is_same_server: bool) -> Self {
        if self.follows_parent && is_same_server {
            self.extras = Self::of(parents).extras;
        }
        self
    }

    /// Only files that the user names are read: a repository's `.mcp.json` never starts programs unasked.
    pub(super) fn gather(
        flags: &Options,
        config: &Config,
        settings: &Settings,
        env: &Env,
        sources: &mut Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Self, BadSetting> {
        let mut connections = Self::default();
        if settings.agent == Agent::Builtin {
            connections.mcp_servers = mcp_servers(flags, config, settings, env, sources, warnings)?;
        } else if flags.mcp_config.is_some() {
            return Err(BadSetting::new(
                "--mcp-config",
                "only the built-in agent takes these; set them in the agent",
            ));
        }
        if let Agent::Outside(agents) = &settings.agent {
            let envs = agents.iter().filter_map(|agent| config.agents.get_key_value(&agent.name));
            connections.agent_env = envs.map(|(name, entry)| (name.clone(), entry.env.clone())).collect();
        }
        Ok(connections)
    }
}

fn mcp_servers(
    flags: &Options,
    config: &Config,
    settings: &Settings,
    env: &Env,
    sources: &mut Sources,
    warnings: &mut Vec<String>,
) -> Result<ServerConfigs, BadSetting> {
    let named = flags.mcp_config.as_deref().unwrap_or_default();
    let is_none = |path: &Path| path == Path::new(NONE);
    let beside_config = config.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"));
    let read_env_file = |path: &Path| read_env_file(path, settings);
    let mut importer = Importer::new(Variables { env, workdir: &settings.workdir }, &read_env_file);
    let mut files = Vec::new();
    if !named.iter().any(|path| is_none(path)) {
        importer.add_servers(&config.mcp_servers);
        // Never relative to the working directory, where any repository could put one.
        let defaults = config.defaults.mcp_config.iter().flatten();
        files.extend(defaults.map(|path| beside_config.join(expand_home(path, env))));
    }
    files.extend(named.iter().filter(|path| !is_none(path)).map(|path| expand_home(path, env)));
    for path in files {
        let refused = |problem: String| BadSetting::new(path.display(), problem);
        let (text, digest) =
            read_text(&path)?.ok_or_else(|| refused("there is no such MCP config file".into()))?;
        importer.add_file(&path, &text).map_err(refused)?;
        sources
            .files
            .extend(path.canonicalize().ok().filter(|path| path.is_file()).map(|path| (path, Some(digest))));
    }
    let (servers, mut found) = importer.finish();
    warnings.append(&mut found);
    // With nothing left to serve, the task is not what was asked for.
    let faults: Option<Vec<_>> = servers.iter().map(|(name, server)| Some((name, server.fault()?))).collect();
    match faults.as_deref() {
        Some([(name, fault), ..]) => Err(BadSetting::new(format!("the MCP server `{name}`"), fault)),
        _ => Ok(servers),
    }
}

fn read_env_file(path: &Path, settings: &Settings) -> Result<String, String> {
    // A sandboxed task could aim a link at a file that is hidden from it, and spawn a child.
    let mut within_workdir = path.ancestors().take_while(|part| part.starts_with(&settings.workdir));
    if settings.policy.sandbox != SandboxMode::Off && within_workdir.any(Path::is_symlink) {
        return Err("a sandboxed task follows no link in its working directory; name the real file".into());
    }
    let (text, _) = read_text(path).map_err(|error| error.to_string())?.ok_or("there is no such file")?;
    Ok(text)
}

/// Whether a rule may name this before any server has listed its tools.
pub(super) fn is_mcp_name(name: &str) -> bool {
    name.strip_prefix(MCP_PREFIX).is_some_and(|rest| !rest.is_empty())
}
