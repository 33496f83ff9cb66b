//! The models of a task, their limits and prices, and the context window that only a local server can tell.

use basis_tasks_acp::reports_cost;
use basis_tasks_core::{Agent, Created, Limits, ModelSpec, Price, Program, Settings};
use basis_tasks_model::{Choice, Client, Keys, SetupError, known_model, resolve, resolve_fallback};
use futures_util::future::join_all;

use super::{BadSetting, Config, Connections, Env, Options};
use crate::sandbox;

/// Providers whose replies say what they cost.
const REPORT_COST: [&str; 1] = ["openrouter"];
/// The provider that is always the user's own server. Ollama has a paid service, and vLLM is behind many.
const FREE: &str = "llama.cpp";

impl From<SetupError> for BadSetting {
    fn from(error: SetupError) -> Self {
        Self(error.to_string())
    }
}

pub(super) fn is_named(options: &Options) -> bool {
    options.provider.is_some() || options.base_url.is_some() || options.model.is_some()
}

/// The model and then its fallbacks. Each setting comes from the first layer that has it.
pub(super) fn choose(layers: &[&Options], env: &Env) -> Result<Vec<ModelSpec>, BadSetting> {
    let choice = Choice {
        provider: layers.iter().find_map(|layer| layer.provider.clone()),
        base_url: layers.iter().find_map(|layer| layer.base_url.clone()),
        model: layers.iter().find_map(|layer| layer.model.clone()),
    };
    let fallbacks = layers.iter().find_map(|layer| layer.fallback_model.as_deref());
    with_fallbacks(resolve(&choice, env)?, fallbacks.unwrap_or_default(), env)
}

/// `current` with what `options` names. Fallbacks on the first model's server move with it.
pub(super) fn change(
    current: &[ModelSpec],
    options: &Options,
    env: &Env,
) -> Result<Vec<ModelSpec>, BadSetting> {
    let Some((old, fallbacks)) = current.split_first() else { return choose(&[options], env) };
    let new = change_first(old, options, env)?;
    if let Some(named) = &options.fallback_model {
        return with_fallbacks(new, named, env);
    }
    let follow = |fallback: &ModelSpec| {
        let is_beside = (&fallback.provider, &fallback.base_url) == (&old.provider, &old.base_url);
        ModelSpec { model: fallback.model.clone(), ..if is_beside { new.clone() } else { fallback.clone() } }
    };
    Ok(std::iter::once(new.clone()).chain(fallbacks.iter().map(follow)).collect())
}

fn change_first(old: &ModelSpec, options: &Options, env: &Env) -> Result<ModelSpec, BadSetting> {
    if options.provider.is_none() && options.base_url.is_none() {
        let model = options.model.as_deref().map_or(old.model.as_str(), str::trim);
        return Ok(ModelSpec { model: model.to_owned(), ..old.clone() });
    }
    // An address that only came with the old provider goes with it, and so does the model there.
    let leaves = old.provider == Program::PROVIDER
        || options.provider.as_ref().is_some_and(|new| !new.eq_ignore_ascii_case(&old.provider))
            && is_at_usual_address(old, env);
    let kept = |value: &String| (!leaves).then(|| value.clone());
    let choice = Choice {
        provider: options.provider.clone().or_else(|| kept(&old.provider)),
        base_url: options.base_url.clone().or_else(|| kept(&old.base_url)),
        model: options.model.clone().or_else(|| kept(&old.model)),
    };
    Ok(resolve(&choice, env)?)
}

fn is_at_usual_address(spec: &ModelSpec, env: &Env) -> bool {
    let choice =
        Choice { provider: Some(spec.provider.clone()), base_url: None, model: Some(spec.model.clone()) };
    // Only the address matters here, and the old provider's key may be gone.
    let mut env = env.clone();
    env.insert("BASIS_TASKS_API_KEY".into(), "unused".into());
    resolve(&choice, &env).is_ok_and(|usual| usual.base_url == spec.base_url)
}

fn with_fallbacks(first: ModelSpec, named: &[String], env: &Env) -> Result<Vec<ModelSpec>, BadSetting> {
    let fallbacks = named.iter().map(|text| Ok(resolve_fallback(text, &first, env)?));
    std::iter::once(Ok(first.clone())).chain(fallbacks).collect()
}

/// Records the limits and prices that the task lacks, the config file's over the built-in ones.
/// Refuses a cost budget that could never be spent.
pub(super) fn add_prices(settings: &mut Settings, config: &Config) -> Result<(), BadSetting> {
    for spec @ ModelSpec { model, provider, .. } in &settings.models {
        let known = known_model(spec);
        let (own, built_in) = (config.limits(model), known.as_ref().map(|it| it.limits).unwrap_or_default());
        let limits = Limits {
            context_window: own.context_window.or(built_in.context_window),
            max_output_tokens: own.max_output_tokens.or(built_in.max_output_tokens),
        };
        if limits != Limits::default() {
            settings.limits.entry(model.clone()).or_insert(limits);
        }
        let is_free = settings.budgets.cost.is_some() && provider == FREE;
        if let Some(price) = config.price(model).or(known.map(|it| it.price)).or(is_free.then(Price::default))
        {
            settings.prices.entry(model.clone()).or_insert(price);
        }
        let has_cost = settings.prices.contains_key(model) || REPORT_COST.contains(&provider.as_str());
        if settings.budgets.cost.is_some() && !has_cost {
            let problem = format!(
                "no price is known for the model {model}. Use --token-budget, or add its price in US \
                 dollars for a million tokens to {}:\n  [prices.{model:?}]\n  input = 3.00\n  output = 15.00",
                config.file_name()
            );
            return Err(BadSetting::new("--cost-budget", problem));
        }
    }
    add_outside_prices(settings, config)
}

/// For the agents that may report tokens and no cost.
fn add_outside_prices(settings: &mut Settings, config: &Config) -> Result<(), BadSetting> {
    let Agent::Outside(agents) = &settings.agent else { return Ok(()) };
    for agent in agents.iter().filter(|agent| reports_cost(agent) != Some(true)) {
        let model = agent.model.clone().unwrap_or_default();
        let spec = ModelSpec { provider: String::new(), base_url: String::new(), model };
        if let Some(price) = config.price(&spec.model).or_else(|| Some(known_model(&spec)?.price)) {
            settings.prices.entry(spec.model).or_insert(price);
        } else if settings.budgets.cost.is_some()
            && reports_cost(agent) == Some(false)
            && !settings.prices.contains_key(&spec.model)
        {
            let problem = format!(
                "this cannot be enforced for {agent}: it reports tokens and no cost. Use --token-budget, or \
                 name with --model a model whose price is built in or under [prices] in {}",
                config.file_name()
            );
            return Err(BadSetting::new("--cost-budget", problem));
        }
    }
    Ok(())
}

const BYTES_PER_TOKEN: u64 = 4;
/// With less than this beside the instructions, a file or two fills the context.
const MIN_WORKING_TOKENS: u64 = 4096;

/// Records what the servers tell, and returns a warning for each context that is too small.
pub(crate) fn ask_context_windows(task: &mut Created, env: &Env) -> Vec<String> {
    let settings = &mut task.settings;
    if settings.context_window.is_some() || !matches!(settings.agent, Agent::Builtin | Agent::Workflow) {
        return Vec::new();
    }
    let is_set =
        |model: &ModelSpec| settings.limits.get(&model.model).is_some_and(|it| it.context_window.is_some());
    let models: Vec<_> = settings
        .models
        .iter()
        .filter(|model| Client::may_tell_context_window(model) && !is_set(model))
        .collect();
    if models.is_empty() {
        return Vec::new();
    }
    let client = Client::new(Keys::new(&settings.models, env), env);
    let (env, workdir) = (sandbox::unconfined_env(settings, env), sandbox::key_command_dir(settings));
    let client = client.with_extras(Connections::of(&env).extras, &env, workdir);
    let windows = ask(client, &models).unwrap_or_default();

    let tools = serde_json::to_vec(&task.model_context.tools).map_or(0, |json| json.len());
    let fixed = (task.model_context.system.len() + tools) as u64 / BYTES_PER_TOKEN;
    let mut warnings = Vec::new();
    for (ModelSpec { model, base_url, .. }, window) in models.into_iter().zip(windows) {
        let Some(window) = window else { continue };
        settings.limits.entry(model.clone()).or_default().context_window = Some(window);
        if window < fixed + MIN_WORKING_TOKENS {
            warnings.push(format!(
                "{base_url} gives {model} a context of {window} tokens, which is too small: the instructions \
                 and tools take about {fixed}. Start the server with 16384 or more"
            ));
        }
    }
    warnings
}

/// On a thread of its own, since the caller may be inside a runtime already.
fn ask(client: Client, models: &[&ModelSpec]) -> Option<Vec<Option<u64>>> {
    let ask_all = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        let windows = runtime.block_on(join_all(models.iter().map(|model| client.context_window(model))));
        // A name lookup that hangs must not hold up the spawn.
        runtime.shutdown_background();
        Some(windows)
    };
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, ask_all).ok()?.join().ok()?)
}
