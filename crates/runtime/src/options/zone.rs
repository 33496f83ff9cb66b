//! The user's time zone, for `--at`.

use basis_tasks_core::{At, Timestamp};
use jiff::tz::TimeZone;

use super::{BadSetting, Env, variable};

/// The instant that `at` means in the zone of `env`. A time of day is the first after `since`.
pub(crate) fn instant_of(
    at: At,
    since: Timestamp,
    now: Timestamp,
    env: &Env,
) -> Result<Timestamp, BadSetting> {
    at.resolve(since, now, || zone(env))
}

/// An agent has its task's `TZ` in `env`, and not in its own environment.
fn zone(env: &Env) -> Result<TimeZone, BadSetting> {
    let Some(name) = variable(env, "TZ").and_then(|name| Some(name.to_str()?.trim_start_matches(':'))) else {
        return Ok(TimeZone::system());
    };
    let from_file = || TimeZone::tzif(name, &std::fs::read(name).ok()?).ok();
    let is_file = name.starts_with('/') && std::path::Path::new(name).is_file();
    let found =
        if is_file { from_file() } else { TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok() };
    found.ok_or_else(|| {
        let problem =
            format!("{name:?} is no time zone known here; name one such as Europe/Berlin, or unset it");
        BadSetting::new("TZ", problem)
    })
}
