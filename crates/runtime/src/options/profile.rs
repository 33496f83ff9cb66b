//! Profiles: named sets of flags from the config file, which typed flags are laid over.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use basis_tasks_core::{Network, SandboxMode, Settings, Timestamp};
use serde_json::Value as Json;

use super::{
    BadSetting, Config, Env, Options,
    apply::{NONE, apply},
    expand_home,
    keys::{normal, one_of, unknown_key},
    value::Value,
    variable,
};

const NIGHT: (&str, &str) = ("night", include_str!("night.toml"));
/// Beside those of [`Options`].
const OWN_KEYS: &[&str] = &["path", "worktree", "setup", "copy", "caches"];
/// Lists that each layer adds to, so that one more rule does not drop those of a profile.
const ADDED_UP: [&str; 7] = ["deny", "ask_before", "ask_after", "allow", "hide", "allow_write", "protect"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Profile {
    /// It applies by itself under this folder.
    path: Option<PathBuf>,
    pub options: Options,
    pub worktree: Option<bool>,
    pub setup: Option<String>,
    pub copy: Vec<PathBuf>,
    /// Writable folders that need not exist.
    caches: Vec<PathBuf>,
    /// The file and line of each key, for errors.
    origins: BTreeMap<String, String>,
}

impl Profile {
    pub(super) fn set(
        &mut self,
        key: &str,
        json: &Json,
        origin: String,
        env: &Env,
    ) -> Result<(), BadSetting> {
        let is_new = self.origins.insert(key.to_owned(), origin.clone()).is_none();
        let outcome =
            if is_new { self.read(key, json, env) } else { Err("it is set twice; keep one".into()) };
        outcome.map_err(|problem| BadSetting::new(origin, problem))
    }

    fn read(&mut self, key: &str, json: &Json, env: &Env) -> Result<(), String> {
        match key {
            "path" => match expand_home(&PathBuf::from_json(json)?, env) {
                path if path.is_absolute() => self.path = Some(path.canonicalize().unwrap_or(path)),
                _ => return Err("write the folder's whole path, or one that begins with ~/".into()),
            },
            "worktree" => self.worktree = Some(bool::from_json(json)?),
            "setup" => self.setup = Some(super::apply::command(String::from_json(json)?)?),
            "copy" => {
                self.copy = Vec::from_json(json)?.into_iter().map(file_to_copy).collect::<Result<_, _>>()?
            }
            "caches" => self.caches = Vec::from_json(json)?,
            _ if Options::KEYS.contains(&key) => self.options.set(key, json)?,
            _ => return Err(unknown_key(key, &[OWN_KEYS, Options::KEYS].concat())),
        }
        Ok(())
    }

    fn night(env: &Env) -> Result<Self, BadSetting> {
        let origin = "the built-in profile night";
        let table: BTreeMap<String, Json> =
            toml::from_str(NIGHT.1).map_err(|it| BadSetting::new(origin, it))?;
        let mut profile = Self::default();
        table.iter().try_for_each(|(key, json)| profile.set(key, json, format!("{origin}: {key}"), env))?;
        Ok(profile)
    }

    /// All that applies to a new task, with `typed` on top. Its options name no further profile.
    ///
    /// `base` is where the task's settings start from: it has the working directory and any added tools.
    /// A child has what its parent got by default or by path already.
    pub fn combine(
        typed: &Options,
        base: &Settings,
        parent: Option<&Settings>,
        env: &Env,
    ) -> Result<Self, BadSetting> {
        let config = Config::load(env)?;
        let defaults = parent.is_none().then_some(&config.defaults);
        let named = typed.profile.as_ref().or(defaults.and_then(|it| it.profile.as_ref()));
        let named: Vec<_> = named.into_iter().flatten().map(|name| normal(name)).collect();
        let is_under = |settings: &Settings, path: &PathBuf| settings.workdir.starts_with(path);
        let mut by_path: Vec<_> = (config.profiles.iter())
            .filter_map(|(name, profile)| Some((profile.path.as_ref()?, name)))
            .filter(|(path, _)| is_under(base, path) && !parent.is_some_and(|it| is_under(it, path)))
            .filter(|_| !named.iter().any(|name| name == NONE))
            .collect();
        by_path.sort();

        let mut layers = Layers { config: &config, env, seen: Vec::new(), profiles: Vec::new() };
        by_path.into_iter().map(|(_, name)| name).chain(&named).try_for_each(|name| layers.add(name))?;
        let mut all = Self { options: typed.clone(), ..Self::default() };
        if !layers.profiles.is_empty() {
            all.options = Options::default();
            all.lay(defaults.iter().flat_map(|it| it.entries()).filter(|(key, _)| ADDED_UP.contains(key)))?;
            layers.profiles.into_iter().try_for_each(|profile| all.add(profile, base, env))?;
            all.lay_options(typed)?;
            if all.options.sandbox != Some(SandboxMode::Off) {
                let caches = all.caches.iter().filter_map(|path| cache_folder(path, env));
                caches.for_each(|folder| all.options.allow_write.get_or_insert_default().push(folder));
            }
        }
        all.options.at = all.options.at.or(defaults.and_then(|it| it.at));
        all.options.profile = Some(vec![NONE.to_owned()]);
        Ok(all)
    }

    fn add(&mut self, profile: Self, base: &Settings, env: &Env) -> Result<(), BadSetting> {
        // Tried alone first, so that a mistake is reported at its line and not as a flag.
        apply(&profile.options, &mut base.clone(), env, Timestamp::default()).map_err(|(key, problem)| {
            BadSetting::new(profile.origins.get(key).map_or(key, String::as_str), problem)
        })?;
        self.lay_options(&profile.options)?;
        self.worktree = profile.worktree.or(self.worktree);
        self.setup = profile.setup.or(self.setup.take());
        self.copy.extend(profile.copy);
        self.caches.extend(profile.caches);
        Ok(())
    }

    /// Where the sandbox and what needs one contradict each other, the upper layer wins.
    fn lay_options(&mut self, upper: &Options) -> Result<(), BadSetting> {
        let lower = &mut self.options;
        if upper.sandbox == Some(SandboxMode::Off) {
            (lower.hide, lower.network) = (None, None);
        } else if upper.hide.is_some() || upper.network == Some(Network::Off) {
            lower.sandbox.take_if(|mode| *mode == SandboxMode::Off);
        }
        self.lay(upper.entries())
    }

    fn lay(&mut self, entries: impl IntoIterator<Item = (&'static str, Json)>) -> Result<(), BadSetting> {
        let lower: BTreeMap<_, _> = self.options.entries().into_iter().collect();
        for (key, mut json) in entries {
            if let (Json::Array(items), Some(Json::Array(earlier))) = (&mut json, lower.get(key))
                && ADDED_UP.contains(&key)
                && !items.iter().any(|item| item.as_str().is_some_and(|text| normal(text) == NONE))
            {
                items.splice(..0, earlier.iter().cloned());
            }
            self.options.set(key, &json).map_err(|problem| BadSetting::new(super::flag(key), problem))?;
        }
        Ok(())
    }
}

impl Config {
    /// The built-in one first.
    pub(crate) fn profile_names(&self) -> Vec<&str> {
        let others = self.profiles.keys().map(String::as_str).filter(|name| *name != NIGHT.0);
        [NIGHT.0].into_iter().chain(others).collect()
    }
}

/// The profiles that apply, lowest first.
struct Layers<'a> {
    config: &'a Config,
    env: &'a Env,
    seen: Vec<String>,
    profiles: Vec<Profile>,
}

impl Layers<'_> {
    /// Adds a profile after those that it builds on. Each counts once, so a cycle ends.
    fn add(&mut self, name: &str) -> Result<(), BadSetting> {
        let name = normal(name);
        if name == NONE || self.seen.contains(&name) {
            return Ok(());
        }
        self.seen.push(name.clone());
        let own = self.config.profiles.get(&name);
        if name == NIGHT.0 {
            self.profiles.push(Profile::night(self.env)?);
        } else if own.is_none() {
            let known = self.config.profile_names();
            let advice = format!("or add [profiles.NAME] to {}", self.config.file_name());
            return Err(BadSetting::new(
                "--profile",
                format!("{}, {advice}", one_of(&name, "a profile", &known)),
            ));
        }
        own.iter().flat_map(|it| &it.options.profile).flatten().try_for_each(|name| self.add(name))?;
        self.profiles.extend(own.cloned());
        Ok(())
    }
}

fn file_to_copy(path: PathBuf) -> Result<PathBuf, String> {
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !is_inside || path.starts_with("~") || path.to_string_lossy().contains(['*', '?']) {
        return Err(format!(
            "{path:?} is no path from the top of the repository; name each file, such as .env"
        ));
    }
    Ok(path)
}

/// A sandboxed package manager cannot make its own cache, so it is made here, if the folder above exists.
/// `None` for the cache of a tool that is not in use.
fn cache_folder(path: &Path, env: &Env) -> Option<PathBuf> {
    let mut parts = path.iter();
    let folder = match parts.next()?.to_str()?.strip_prefix('$') {
        Some(name) => Path::new(variable(env, name)?).join(parts.as_path()),
        None => expand_home(path, env),
    };
    let above = folder.parent()?;
    // A cargo that the system installed has no folder in the home before its first download.
    let is_in_use = above.is_dir() || above.ends_with(".cache") || above.ends_with(".cargo");
    if folder.is_absolute() && is_in_use {
        std::fs::create_dir_all(&folder).ok()?;
        return Some(folder);
    }
    None
}
