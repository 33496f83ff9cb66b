//! The few settings that a batch has, and what its cost budget asks of its children's.

use std::path::Path;

use basis_tasks_core::{Agent, Settings, Timestamp};

use super::{BadSetting, Config, Env, Options, amend, flag, models, shell};

const KEYS: [&str; 7] =
    ["step_budget", "token_budget", "cost_budget", "time_budget", "deadline", "max_children", "notify"];

/// Only the flags count. The config file's defaults are meant for one task, and each child gets them itself.
pub(crate) fn for_batch(options: &Options, env: &Env, now: Timestamp) -> Result<Settings, BadSetting> {
    check_for_batch(options)?;
    let blank = Settings { agent: Agent::Batch, shell: shell::default(env), ..Settings::default() };
    amend(&blank, options, Some(Path::new(".")), env, now)
}

pub(crate) fn check_for_batch(options: &Options) -> Result<(), BadSetting> {
    let problem = "a batch has only budgets, --max-children and --notify; give this to each of its tasks";
    match options.entries().into_iter().find(|(key, _)| !KEYS.contains(key)) {
        Some((key, _)) => Err(BadSetting::new(flag(key), problem)),
        None => Ok(()),
    }
}

/// Gives `child` the prices that a cost budget of its own would, or refuses it as that would.
pub(crate) fn price_for_batch(child: &mut Settings, batch: &Settings, env: &Env) -> Result<(), BadSetting> {
    if batch.budgets.cost.is_some() {
        let mut budgeted = Settings { budgets: batch.budgets.clone(), ..child.clone() };
        models::add_prices(&mut budgeted, &Config::load(env)?)?;
        child.prices = budgeted.prices;
    }
    Ok(())
}
