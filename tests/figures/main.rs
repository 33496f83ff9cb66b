//! Measures a binary from outside, and prints `name value` lines. `scripts/bench` runs it.

mod chart;
mod floor;
mod lists;
mod long_log;
mod measure;
mod peer;
mod scale;
mod speed;
mod waiting;
mod web;
mod workflow;

use std::process::ExitCode;

const GROUPS: &[(&str, fn())] = &[
    ("rounds", speed::rounds),
    ("sandbox", speed::sandbox),
    ("latency", speed::latency),
    ("memory", speed::memory),
    ("history", scale::history),
    ("long_log", long_log::all),
    ("listener", scale::listener),
    ("crowd", scale::crowd),
    ("stored", scale::stored),
    ("list", lists::few),
    ("index", lists::many),
    ("answer", lists::long_answer),
    ("flood", speed::flood),
    ("waiting", waiting::for_a_time),
    ("home", web::home),
    ("streams", web::streams),
    ("workflow", workflow::steps),
    ("peer", peer::all),
];

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some(unknown) = wanted.iter().find(|word| GROUPS.iter().all(|(name, _)| name != word)) {
        let names: Vec<_> = GROUPS.iter().map(|(name, _)| name).collect();
        eprintln!("{unknown:?} is no group; use any of {names:?}");
        return ExitCode::from(2);
    }
    for (name, group) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            group();
        }
    }
    if let Some(file) = std::env::var_os("BASIS_TASKS_CHART") {
        std::fs::write(file, chart::draw(&measure::figures())).expect("the chart can be written");
    }
    ExitCode::SUCCESS
}
