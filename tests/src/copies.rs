//! Many stored tasks, made from one without a process for each.

use std::fs;

use crate::Task;

/// When the copies of a task did their work.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    Same,
    /// On the same day of 2020.
    YearsOld,
}

impl Task<'_> {
    /// Stores `count` copies of a task that has no name and no agent, and returns their ids.
    pub fn copy(&self, count: usize, age: Age) -> Vec<String> {
        let (tasks, draft) = (self.machine.data.join("tasks"), self.machine.home.join("draft"));
        let original = tasks.join(&self.id);
        let log = fs::read_to_string(original.join("log.jsonl")).unwrap();
        let files = ["env", "lock", "storage-ok", "synced"]
            .map(|name| (name, fs::read(original.join(name)).unwrap()));
        let copy = |_| {
            let id = format!("{:012x}", fastrand::u64(..1 << 48));
            for folder in ["inbox", "staging", "outbox", "calls", "bells"] {
                fs::create_dir_all(draft.join(folder)).unwrap();
            }
            files.iter().for_each(|(name, content)| fs::write(draft.join(name), content).unwrap());
            let lines: String = log.replace(&self.id, &id).lines().map(|line| rewritten(line, age)).collect();
            fs::write(draft.join("log.jsonl"), lines).unwrap();
            fs::rename(&draft, tasks.join(&id)).unwrap();
            id
        };
        (0..count).map(copy).collect()
    }
}

/// A line of a log, with a new checksum.
fn rewritten(line: &str, age: Age) -> String {
    const TIME: &str = r#""time":""#;
    let mut body = line.rsplit_once(r#","crc":"#).expect("a checksum").0.to_owned();
    if age == Age::YearsOld {
        let year = body.find(TIME).expect("a time") + TIME.len();
        body.replace_range(year..year + 4, "2020");
    }
    format!("{body},\"crc\":\"{:08x}\"}}\n", crc32fast::hash(body.as_bytes()))
}
