//! Each target gives any bytes to one of our parsers, and panics if that does or if its result is unsound.
//!
//! `inputs/<target>/` has the inputs that the fuzzer starts from, and those with which it found a fault.
//! The tests run them all.

use std::{collections::BTreeMap, convert::Infallible, fs, ops::ControlFlow, path::Path};

use basis_tasks_core::{
    At, Policy, SHELL, Span, TaskId, Timestamp, ToolSet, next,
    rules::{self, Decision, RealPaths, Rule},
    schedule::need,
    workflow::{Inputs, StepFlags, Workflow, WorkflowFile},
};
use basis_tasks_store::{FileStore, Position, Store, parts};
use jiff::tz::TimeZone;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 5] =
    [("log", log), ("stream", stream), ("rules", rules), ("workflow", workflow), ("time", time)];

/// What is read can be written and read again, a repair keeps it, and the state can be acted on.
fn log(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (store, task) = (FileStore::new(folder.path()), TaskId::from_seed(""));
    let paths = store.paths(&task);
    fs::create_dir_all(&paths.folder).unwrap();
    let lines: Vec<_> = input.split_inclusive(|byte| *byte == b'\n').map(with_checksum).collect();
    fs::write(&paths.log, lines.concat()).unwrap();

    let mut records = Vec::new();
    let _ = store.read(&task, Position::START, &mut |record| {
        records.push(record);
        ControlFlow::Continue(())
    });
    for record in &records {
        let mut line = Vec::new();
        parts::encode(record, 0, &mut line).unwrap();
        assert_eq!(parts::decode(&mut line).as_ref().ok(), Some(record));
    }
    if let Ok(salvage) = store.lock(&task).unwrap().unwrap().salvage() {
        records.iter().for_each(|record| assert_eq!(salvage.records.get(&record.seq), Some(record)));
    }
    if let Ok((state, _)) = store.load(&task) {
        next(&state, state.time);
        need(&state, false, state.time);
        state.task_state(false, state.time);
    }
}

/// Sets the checksum right, which a fuzzer never would. One that starts with `f` stays, as damage.
fn with_checksum(line: &[u8]) -> Vec<u8> {
    const KEY: &[u8] = br#","crc":""#;
    let (body, ending) = line.split_at(line.len().saturating_sub(KEY.len() + "01234567\"}\n".len()));
    match ending.strip_prefix(KEY) {
        Some([first, ..]) if *first != b'f' => {
            [body, KEY, format!("{:08x}\"}}\n", crc32fast::hash(body)).as_bytes()].concat()
        }
        _ => line.to_vec(),
    }
}

/// In each protocol, how the network splits a response makes no difference.
fn stream(input: &[u8]) {
    let in_pieces = basis_tasks_model::read_in_each_protocol(input.chunks(1 + input.len() % 7));
    assert_eq!(in_pieces, basis_tasks_model::read_in_each_protocol([input].into_iter()));
}

/// The first line is a list of rules, and the rest a command line or a path.
fn rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (list, subject) = text.split_once('\n').unwrap_or(("", &text));
    let sound = Rule::list(list).filter(|rule| rule.check().is_ok());
    let set = ToolSet(sound.map(|rule| rule.to_string()).collect());
    let denying = Policy { deny: set.clone(), ..Policy::default() };
    let asking = Policy { ask_before: set.clone(), ..Policy::default() };
    let all = ToolSet([ToolSet::ALL.into()].into());
    let allowing = Policy { ask_before: all, allow: set, ..Policy::default() };

    let folders = BTreeMap::from([(".".into(), "/work".into())]);
    let real = RealPaths { file: Path::new("/work").join(subject), folders };
    let file = rules::Target::File { written: Path::new(subject), real: &real };
    for (tool, target) in [(SHELL, rules::Target::Command(subject)), ("write_file", file)] {
        let runs = |policy: &Policy| policy.judge(tool, target) == Decision::Run;
        assert_eq!(runs(&denying), runs(&asking), "denying and asking see the same commands");
        assert!(!matches!(allowing.judge(tool, target), Decision::Deny(_)));
    }

    // The shell runs a whole first line before it reads on, so no text after it may hide it.
    let policy = Policy { deny: ToolSet(["shell(git push*)".into()].into()), ..Policy::default() };
    let line = format!("git push\n{subject}");
    assert_ne!(policy.judge(SHELL, rules::Target::Command(&line)), Decision::Run);
}

/// A file is refused with a line that it has, or can be drawn, and stored in a log and read back.
fn workflow(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let names = ["agent", "ask_before", "check", "model", "step_budget", "worktree"];
    match WorkflowFile::parse(&text, &Inputs::new(), StepFlags { names: &names, check: &|_, _| Ok(()) }) {
        Err(error) => assert!(error.line.is_none_or(|line| (1..=text.split('\n').count()).contains(&line))),
        Ok(WorkflowFile { workflow, inputs, .. }) => {
            workflow.to_text(&inputs);
            workflow.to_mermaid(&inputs);
            let stored = serde_json::to_string(&workflow).unwrap();
            assert_eq!(serde_json::from_str::<Workflow>(&stored).unwrap(), workflow);
        }
    }
}

/// A time or a duration reads back as it is shown, and the instant that it means can be stored.
fn time(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(span) = text.parse::<Span>() {
        assert!(span.to_string().parse::<Span>().unwrap() <= span);
    }
    let Ok(at) = text.parse::<At>() else { return };
    assert_eq!(at.to_string().parse::<At>().unwrap(), at);
    // An hour before the clocks go back.
    let now = Timestamp::from("2026-10-25T00:00Z".parse::<jiff::Timestamp>().unwrap());
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let Ok(instant) = at.resolve(now, now, || Ok::<_, Infallible>(zone));
    let stored = serde_json::to_string(&instant).unwrap();
    assert_eq!(serde_json::from_str::<Timestamp>(&stored).unwrap(), instant);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_passes_its_kept_inputs() {
        for (name, target) in TARGETS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
            for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                println!("{}", file.display());
                target(&fs::read(file).unwrap());
            }
        }
    }
}
