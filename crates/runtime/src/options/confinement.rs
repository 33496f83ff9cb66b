//! An outside agent inside the task's sandbox: what it may use there, and what a person is told of that.

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use basis_tasks_acp::{Footprint, counts_only_last_request, reports_cost, why_rules_cannot_hold};
use basis_tasks_core::{
    Agent, Budgets, OutsideAgent, Policy, SandboxMode, Settings, ToolSet, protect::Globs,
};
use basis_tasks_tools::Sandbox;

use super::{Connections, Env};

/// The rule of the profile `night`. In a sandbox it is waived for an agent that cannot be made to ask,
/// which could otherwise not use the profile at all.
const NIGHT_RULE: &str = "shell(git push*)";

/// The `--ask-before` rules that `agent` must be held to.
pub(crate) fn rules_to_hold(agent: &OutsideAgent, policy: &Policy) -> ToolSet {
    let mut rules = policy.ask_before.clone();
    if policy.sandbox != SandboxMode::Off && why_rules_cannot_hold(agent).is_some() {
        rules.0.remove(NIGHT_RULE);
    }
    rules
}

/// `env` is the task's saved environment.
pub(crate) fn footprint(agent: &OutsideAgent, workdir: &Path, env: &Env) -> Footprint {
    let own = Connections::of(env).agent_env.remove(&agent.name).unwrap_or_default();
    let mut env = env.clone();
    env.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
    let mut footprint = Footprint::of(agent, &env);
    footprint.state.extend(agent.state.iter().cloned());
    let Footprint { state, expected, settings, login } = &mut footprint;
    for path in state.iter_mut().chain(expected).chain(settings).chain(login) {
        *path = workdir.join(&path);
    }
    footprint
}

/// Lets an agent write its state and read its login. It makes the folders, which the agent could not.
pub(crate) fn admit(sandbox: &mut Sandbox, footprint: Footprint) -> io::Result<()> {
    let make = |folder: &PathBuf| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    // Where a tool may write, it may have left a link that leads elsewhere. The agent can make those itself.
    for folder in footprint.expected.iter().filter(|folder| !sandbox.can_change(folder)) {
        // An agent that cannot do without it says so.
        let _ = make(folder);
    }
    for folder in footprint.state {
        if sandbox.can_change(&folder) {
            continue;
        }
        let found = make(&folder).and_then(|()| folder.canonicalize()).map_err(|error| {
            io::Error::other(format!("its state folder {} cannot be made: {error}", folder.display()))
        })?;
        if sandbox.hide.iter().any(|hidden| hidden.canonicalize().is_ok_and(|it| found.starts_with(it))) {
            let problem = format!("--hide covers {}, where it keeps its state; hide less", folder.display());
            return Err(io::Error::other(problem));
        }
        sandbox.writable.push(found);
    }
    sandbox.read_only.extend(footprint.settings);
    sandbox.hide.retain(|path| !footprint.login.as_ref().is_some_and(|login| is_same(path, login)));
    Ok(())
}

/// Follows no link at the end: the agent could make its login a link to anything that is hidden.
fn is_same(a: &Path, b: &Path) -> bool {
    let place = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    a == b || place(a).is_some_and(|a| Some(a) == place(b))
}

/// Tells what a new task's sandbox, rules and budgets do not hold for its outside agents.
pub(crate) fn caveats(settings: &Settings, of_batch: &Budgets, env: &Env) -> Vec<String> {
    let Agent::Outside(agents) = &settings.agent else { return Vec::new() };
    let (policy, mut caveats) = (&settings.policy, Vec::new());
    for (index, agent) in agents.iter().enumerate() {
        let name = &agent.name;
        if agents[..index].iter().any(|earlier| earlier.name == *name) {
            continue;
        }
        caveats.extend(
            of_budgets(agent, settings, &settings.budgets).or_else(|| of_budgets(agent, settings, of_batch)),
        );
        if policy.sandbox != SandboxMode::Off {
            caveats.extend(of_sandbox(agent, settings, env));
        }
    }
    caveats
}

/// A warning for each `--protect` whose folder or file is not there, which is likely a slip.
pub(crate) fn idle_protection(settings: &Settings) -> Vec<String> {
    let globs = Globs::new(&settings.protect, &settings.workdir);
    let bases = globs.included.iter().map(|(pattern, glob)| (pattern, glob.base(&settings.workdir)));
    bases
        .filter(|(_, base)| base.symlink_metadata().is_err())
        .map(|(pattern, base)| {
            format!("--protect '{pattern}' matches nothing yet: there is no {}", base.display())
        })
        .collect()
}

fn of_budgets(agent: &OutsideAgent, settings: &Settings, budgets: &Budgets) -> Option<String> {
    let name = &agent.name;
    let has_price = agent.model.as_ref().is_some_and(|model| settings.prices.contains_key(model));
    if budgets.cost.is_some() && reports_cost(agent).is_none() && !has_price {
        return Some(format!(
            "if {name} reports no cost, the cost budget counts nothing for it; name a model that has a price \
             with --model, or add --time-budget"
        ));
    }
    let counts_tokens =
        budgets.tokens.is_some() || budgets.cost.is_some() && reports_cost(agent) != Some(true);
    if counts_tokens && counts_only_last_request(agent) {
        return Some(format!(
            "{name} reports only the tokens of each turn's last request, so the budget counts far too few; \
             add --time-budget"
        ));
    }
    (budgets.cost.is_some()
        && budgets.tokens.is_none()
        && budgets.time_ms.or(settings.budgets.time_ms).is_none())
    .then(|| {
        format!("the cost of {name} may be known only as a turn ends; --time-budget limits one long turn")
    })
}

fn of_sandbox(agent: &OutsideAgent, settings: &Settings, env: &Env) -> Vec<String> {
    let (name, policy) = (&agent.name, &settings.policy);
    let Footprint { state, login, .. } = footprint(agent, &settings.workdir, env);
    let mut caveats = vec![if state.is_empty() {
        format!(
            "{name} has no writable folder for its own state; if it needs one, set `state` in [agents.{name}]"
        )
    } else {
        let folders: Vec<_> = state.iter().map(|folder| folder.display().to_string()).collect();
        format!("{name} and its commands may also write {}, and read its key or login", folders.join(", "))
    }];
    if let Some(login) = login.filter(|login| policy.hide.iter().any(|path| is_same(path, login))) {
        caveats.push(format!("{} is not hidden from {name}, which needs it", login.display()));
    }
    if rules_to_hold(agent, policy) != policy.ask_before {
        caveats.push(format!(
            "the rule {NIGHT_RULE} does not hold for {name}, which cannot be made to ask: \
             it can push with any credentials that are not hidden, such as an SSH agent's"
        ));
    }
    caveats
}
