//! The user's config file, and the settings that belong to no task.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Digest, Limits, LongContext, Price};
use serde::{Deserialize, de::IntoDeserializer};
use serde_json::Value as Json;
use toml::de::{DeTable, DeValue};

use super::{
    BadSetting, Env, Options, Profile, expand_home,
    keys::{normal, unknown_key},
    sources::read_text,
    value::{Scalar, Value},
    variable,
};

const DEFAULT_MAX_RUNNING: u32 = 64;
/// Beside those of [`Options`].
const OWN_KEYS: &[&str] = &[
    "data_dir",
    "max_running",
    "public_url",
    "prices",
    "limits",
    "agents",
    "mcp_servers",
    "fleet",
    "profiles",
];

/// What `basis-tasks/config.toml` in the user's config folder says. Without the file, nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Where the file is, or would be.
    pub path: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    pub max_running: Option<u32>,
    public_url: Option<String>,
    /// For each task that is spawned.
    pub defaults: Options,
    /// By model name.
    pub prices: BTreeMap<String, Price>,
    /// The `[fleet]` table, which only a build with that feature can use.
    pub fleet: BTreeMap<String, String>,
    limits: BTreeMap<String, Limits>,
    pub(super) agents: BTreeMap<String, super::outside::AgentEntry>,
    pub(super) mcp_servers: serde_json::Map<String, Json>,
    pub(super) profiles: BTreeMap<String, Profile>,
    pub(super) digest: Option<Digest>,
    lines: BTreeMap<String, usize>,
}

impl Config {
    pub fn load(env: &Env) -> Result<Self, BadSetting> {
        let path = Self::file(env);
        let file = path.as_deref().map(read_text).transpose()?.flatten();
        let mut config = Self { path, ..Self::default() };
        if let Some((text, digest)) = file {
            config.digest = Some(digest);
            config.read(&text, env)?;
        }
        Ok(config)
    }

    /// The absolute data dir: `named`, or the environment's, the config file's or the default.
    pub fn find_data_dir(named: Option<&Path>, env: &Env) -> Result<PathBuf, BadSetting> {
        let path = match named.or_else(|| variable(env, "BASIS_TASKS_DATA_DIR").map(Path::new)) {
            Some(path) => Some(expand_home(path, env)),
            None => Self::load(env)?.data_dir.or_else(|| user_folder(env, "XDG_DATA_HOME", ".local/share")),
        };
        let homeless = "HOME is not set, so there is no default; name a folder, or set BASIS_TASKS_DATA_DIR";
        std::path::absolute(path.ok_or_else(|| BadSetting::new("--data-dir", homeless))?)
            .map(without_detour)
            .map_err(|error| BadSetting::new("--data-dir", error))
    }

    /// How many tasks may work at once: the environment's limit, the config file's or the default.
    pub fn find_max_running(env: &Env) -> Result<u32, BadSetting> {
        const NAME: &str = "BASIS_TASKS_MAX_RUNNING";
        match variable(env, NAME) {
            Some(text) => u32::read(&text.to_string_lossy())
                .and_then(at_least_one)
                .map_err(|problem| BadSetting::new(NAME, problem)),
            None => Ok(Self::load(env)?.max_running.unwrap_or(DEFAULT_MAX_RUNNING)),
        }
    }

    /// Where people reach the page of `serve`: the environment's URL or the config file's.
    pub(crate) fn find_public_url(env: &Env) -> Result<Option<String>, BadSetting> {
        const NAME: &str = "BASIS_TASKS_PUBLIC_URL";
        match variable(env, NAME) {
            Some(text) => {
                site(&text.to_string_lossy()).map(Some).map_err(|problem| BadSetting::new(NAME, problem))
            }
            None => Ok(Self::load(env)?.public_url),
        }
    }

    /// The fleet's settings, the environment's over the config file's. Empty if no fleet is named.
    #[doc(hidden)]
    pub fn find_fleet(env: &Env) -> Result<BTreeMap<String, String>, BadSetting> {
        match variable(env, "BASIS_TASKS_FLEET") {
            Some(text) if text.eq_ignore_ascii_case("off") => return Ok(BTreeMap::new()),
            Some(_) => {
                let problem = "it can only be `off`; BASIS_TASKS_FLEET_DATABASE names a fleet";
                return Err(BadSetting::new("BASIS_TASKS_FLEET", problem));
            }
            None => {}
        }
        let mut fleet = match Self::load(env) {
            Ok(config) => config.fleet,
            // A mistake in a file that names no fleet is for the verbs that need the file to report.
            Err(error) if Self::mentions_fleet(env) => return Err(error),
            Err(_) => BTreeMap::new(),
        };
        for key in FLEET_KEYS {
            let text = variable(env, &format!("BASIS_TASKS_FLEET_{}", key.to_uppercase()));
            fleet.extend(text.map(|text| ((*key).to_owned(), text.to_string_lossy().trim().to_owned())));
        }
        Ok(fleet)
    }

    fn mentions_fleet(env: &Env) -> bool {
        let file = Self::file(env).and_then(|path| read_text(&path).ok()?);
        file.is_some_and(|(text, _)| text.to_lowercase().contains("[fleet"))
    }

    pub(crate) fn file(env: &Env) -> Option<PathBuf> {
        user_folder(env, "XDG_CONFIG_HOME", ".config").map(|folder| folder.join("config.toml"))
    }

    pub(super) fn price(&self, model: &str) -> Option<Price> {
        in_any_case(&self.prices, model).cloned()
    }

    pub(super) fn limits(&self, model: &str) -> Limits {
        in_any_case(&self.limits, model).copied().unwrap_or_default()
    }

    pub(super) fn file_name(&self) -> std::path::Display<'_> {
        self.path.as_deref().unwrap_or(Path::new("the config file")).display()
    }

    /// The file, line and key, for an error.
    pub(super) fn origin(&self, key: &str) -> String {
        format!("{}, line {}: {key}", self.file_name(), self.lines.get(key).unwrap_or(&1))
    }

    fn read(&mut self, text: &str, env: &Env) -> Result<(), BadSetting> {
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let table = DeTable::parse(text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let problem = format!("this is not TOML: {}", error.message().trim());
            BadSetting::new(format!("{}, line {line}", self.file_name()), problem)
        })?;
        for (name, value) in table.into_inner() {
            let key = normal(name.get_ref());
            let earlier = self.lines.insert(key.clone(), line_at(name.span().start));
            if key == "profiles" {
                self.read_profiles(value.get_ref(), line_at, env)?;
                continue;
            }
            let outcome = match (earlier, Json::deserialize(value.into_deserializer())) {
                (Some(line), _) => Err(format!("it is also set on line {line}; keep one")),
                (None, Err(error)) => Err(error.message().to_owned()),
                (None, Ok(json)) => self.set(&key, &json, env),
            };
            outcome.map_err(|problem| BadSetting::new(self.origin(&key), problem))?;
        }
        Ok(())
    }

    fn read_profiles(
        &mut self,
        all: &DeValue,
        line_at: impl Fn(usize) -> usize,
        env: &Env,
    ) -> Result<(), BadSetting> {
        let (file, bad_form) =
            (self.file_name().to_string(), BadSetting::new(self.origin("profiles"), PROFILE_FORM));
        for (name, table) in all.as_table().ok_or_else(|| bad_form.clone())? {
            let profile = self.profiles.entry(normal(name.get_ref())).or_default();
            for (spelled, value) in table.get_ref().as_table().ok_or_else(|| bad_form.clone())? {
                let key = normal(spelled.get_ref());
                let origin = format!("{file}, line {}: {key}", line_at(spelled.span().start));
                let json = Json::deserialize(value.clone().into_deserializer())
                    .map_err(|error| BadSetting::new(&origin, error.message()))?;
                profile.set(&key, &json, origin, env)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &str, json: &Json, env: &Env) -> Result<(), String> {
        match key {
            "data_dir" => {
                // Relative to the file, so that every working directory finds the same tasks.
                let beside = self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"));
                self.data_dir = Some(beside.join(expand_home(&PathBuf::from_json(json)?, env)));
            }
            "max_running" => self.max_running = Some(at_least_one(u32::from_json(json)?)?),
            "public_url" => self.public_url = Some(site(&String::from_json(json)?)?),
            "fleet" => {
                let table: BTreeMap<String, String> =
                    Deserialize::deserialize(json).map_err(|_| FLEET_FORM)?;
                for (key, text) in table {
                    let key = normal(&key);
                    if !FLEET_KEYS.contains(&key.as_str()) {
                        return Err(unknown_key(&key, FLEET_KEYS));
                    }
                    self.fleet.insert(key, text);
                }
            }
            "agents" => self.agents = super::outside::read_entries(json, env)?,
            "mcp_servers" | "mcpservers" => {
                self.mcp_servers =
                    json.as_object().filter(|all| all.values().all(Json::is_object)).ok_or(MCP_FORM)?.clone();
            }
            "prices" => self.prices = by_model(json, PRICE_FORM, price)?,
            "limits" => self.limits = by_model(json, LIMITS_FORM, limits)?,
            _ if Options::KEYS.contains(&key) => self.defaults.set(key, json)?,
            _ => return Err(unknown_key(key, &[OWN_KEYS, Options::KEYS].concat())),
        }
        Ok(())
    }
}

const FLEET_KEYS: &[&str] = &[
    "database",
    "temporal",
    "namespace",
    "queue",
    "heartbeat",
    "api_key",
    "ca_file",
    "cert_file",
    "key_file",
];
const FLEET_FORM: &str = "write [fleet], and under it database and temporal, each as text in quotes";
const PROFILE_FORM: &str = "write [profiles.NAME], and under it the flags as keys";
const MCP_FORM: &str = "write [mcp_servers.NAME], and under it command and args, or url";
const PRICE_FORM: &str =
    "write [prices.\"MODEL\"], and under it input and output in US dollars for a million tokens";
const TIER_FORM: &str = "write [prices.\"MODEL\".long_context], and under it above_tokens, input and output";
const LIMITS_FORM: &str = "write [limits.\"MODEL\"], and under it context_window or max_output_tokens";

fn in_any_case<'a, T>(by_model: &'a BTreeMap<String, T>, model: &str) -> Option<&'a T> {
    by_model
        .get(model)
        .or_else(|| Some(by_model.iter().find(|(name, _)| name.eq_ignore_ascii_case(model))?.1))
}

fn by_model<T>(
    json: &Json,
    form: &str,
    read: fn(&Json) -> Result<T, String>,
) -> Result<BTreeMap<String, T>, String> {
    let entry = |(model, json): (&String, _)| {
        Ok((model.clone(), read(json).map_err(|problem| format!("{model}: {problem}"))?))
    };
    json.as_object().ok_or(form)?.iter().map(entry).collect()
}

/// A key of a model's table and its value, if it is there.
type Field<'a> = Option<(&'a str, &'a Json)>;

/// The fields of a table in the order of `keys`, which are all that it may have.
fn fields<'a, const N: usize>(json: &'a Json, keys: [&str; N], form: &str) -> Result<[Field<'a>; N], String> {
    let mut fields = [None; N];
    for (key, json) in json.as_object().ok_or(form)? {
        let Some(index) = keys.iter().position(|known| *known == normal(key)) else {
            // A model's name with a dot and no quotes reads as a table in a table.
            return Err(if json.is_object() {
                form.into()
            } else {
                format!("{key}: {}", unknown_key(key, &keys))
            });
        };
        fields[index] = Some((key.as_str(), json));
    }
    Ok(fields)
}

fn read_field<T>(field: Field, read: impl Fn(&Json) -> Result<T, String>) -> Result<Option<T>, String> {
    field.map(|(key, json)| read(json).map_err(|problem| format!("{key}: {problem}"))).transpose()
}

fn price(json: &Json) -> Result<Price, String> {
    let [amounts @ .., tier] =
        fields(json, ["input", "output", "cache_read", "cache_write", "long_context"], PRICE_FORM)?;
    Ok(Price {
        long_context: read_field(tier, long_context)?.map(Box::new),
        ..flat_price(amounts, PRICE_FORM)?
    })
}

fn long_context(json: &Json) -> Result<LongContext, String> {
    let [amounts @ .., above] =
        fields(json, ["input", "output", "cache_read", "cache_write", "above_tokens"], TIER_FORM)?;
    let above_tokens = read_field(above, tokens)?.ok_or(TIER_FORM)?;
    Ok(LongContext { above_tokens, price: flat_price(amounts, TIER_FORM)? })
}

fn flat_price(amounts: [Field; 4], form: &str) -> Result<Price, String> {
    let [input, output, cache_read, cache_write] = amounts.map(|field| read_field(field, f64::from_json));
    let (input, output) = (input?.ok_or(form)?, output?.ok_or(form)?);
    Ok(Price { input, output, cache_read: cache_read?, cache_write: cache_write?, long_context: None })
}

fn limits(json: &Json) -> Result<Limits, String> {
    let [window, output] = fields(json, ["context_window", "max_output_tokens"], LIMITS_FORM)?;
    Ok(Limits { context_window: read_field(window, tokens)?, max_output_tokens: read_field(output, tokens)? })
}

fn tokens(json: &Json) -> Result<u64, String> {
    Some(u64::from_json(json)?).filter(|count| *count > 0).ok_or_else(|| "use 1 or more".into())
}

/// A URL's scheme and host. Anything more is refused, so that a pasted token cannot end up in a notification.
fn site(text: &str) -> Result<String, String> {
    let url = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let host = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    match host.is_some_and(|host| host.chars().all(|it| it.is_ascii_alphanumeric() || "-._:[]".contains(it)))
    {
        true => Ok(url),
        false => Err("give a URL with no path and no token, such as https://tasks.example.com".to_owned()),
    }
}

fn at_least_one(count: u32) -> Result<u32, String> {
    if count == 0 { Err("no task could work; use 1 or more".into()) } else { Ok(count) }
}

/// Resolves each `..`, so that the path outlives the folder that it was typed in.
fn without_detour(path: PathBuf) -> PathBuf {
    let detour = path.ancestors().find(|start| start.ends_with(".."));
    let direct = detour.and_then(|detour| {
        let rest = path.strip_prefix(detour).ok()?;
        Some(detour.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    direct.unwrap_or(path)
}

/// Our folder in one of the user's base folders. XDG says to ignore a relative one.
fn user_folder(env: &Env, name: &str, in_home: &str) -> Option<PathBuf> {
    let named = variable(env, name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = named.or_else(|| Some(Path::new(variable(env, "HOME")?).join(in_home)))?;
    Some(base.join("basis-tasks"))
}
