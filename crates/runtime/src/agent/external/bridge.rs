//! The bridge's process. A keeper starts it, with its prompt on standard input.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::Command,
};

use basis_tasks_acp::{Confine, Spool, sandbox_variables};
use basis_tasks_core::{OutsidePrompt, TaskId};
use basis_tasks_model::Keys;
use basis_tasks_store::Store;
use basis_tasks_tools::{CALL_VARIABLE, Mask};

use crate::{
    options::{Connections, confinement, real_paths},
    sandbox::sandbox_of,
};

/// What the saved environment holds for us alone.
const OURS: [&str; 2] = ["BASIS_TASKS_API_KEY", Connections::VARIABLE];

pub(crate) fn main(store: &dyn Store, data_dir: &Path, id: &TaskId) -> io::Result<()> {
    let mut outside_prompt: OutsidePrompt = serde_json::from_reader(io::stdin().lock())?;
    let spool = Spool::new(env::var_os(CALL_VARIABLE).ok_or_else(|| io::Error::other("there is no keeper"))?);

    // Commands are given no vendor's key, but an outside agent asks its own model.
    let in_fleet = |error| crate::layout::local_files(data_dir).env(id).map_err(|_| error);
    let mut saved = store.env(id).or_else(in_fleet).map_err(io::Error::other)?;
    let mask = Mask::new(Keys::new(&[], &saved).secrets());
    // Only the agent is confined, so it cannot forge the bridge's reports or a person's decisions.
    let mut sandbox = None;
    if let Some(settings) = &outside_prompt.sandbox {
        sandbox = sandbox_of(settings, data_dir, &store.paths(id)).map(|it| (it, &settings.workdir));
        outside_prompt.ask_before =
            confinement::rules_to_hold(&outside_prompt.agent, &settings.policy).0.into_iter().collect();
    }
    let footprint = confinement::footprint(&outside_prompt.agent, &env::current_dir()?, &saved);
    let own = Connections::of(&saved).agent_env.remove(&outside_prompt.agent.name).unwrap_or_default();
    saved.retain(|name, _| env::var_os(name).is_none() && !OURS.iter().any(|ours| name == *ours));
    saved.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));

    let (workdir, whole_env) = (env::current_dir()?, env::vars_os().chain(saved.clone()).collect());
    let resolve = |file: &Path, folders: &[PathBuf]| real_paths(&workdir, file, folders, &whole_env);
    let confine = sandbox.map(|(sandbox, workdir)| {
        let variables = sandbox_variables(&outside_prompt.agent, &sandbox.tmpdir);
        move |command: &mut Command| {
            let mut sandbox = sandbox.clone();
            sandbox.check_workdir(workdir).map_err(io::Error::other)?;
            confinement::admit(&mut sandbox, footprint.clone())?;
            sandbox.confine(command.envs(variables.clone())).map_err(io::Error::other)
        }
    });
    let confine = confine.as_ref().map(|confine| -> Confine { confine });
    let mask = |text: &str| mask.text(text);
    basis_tasks_acp::run(&outside_prompt, &saved, &spool, &mask, &resolve, confine)
}
