//! The instructions and skills that people keep in files.
//!
//! A task can make such a file a link to anything, so all reading here is done inside the task's sandbox.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Attachment, Conversation, MAX_RESULT_BYTES, Sources};
use basis_tasks_tools::{Files, Sandbox};

use crate::{
    Config, Env, Error, Result,
    options::{read_text, repository_root},
};

/// The first of these that a folder has counts.
const NAMES: [&str; 8] =
    ["AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD", "CLAUDE.md", "claude.md", "Claude.md", "CLAUDE.MD"];
/// What is in these was written by strangers, not by the project.
const DEPENDENCY_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

/// What a new task's system prompt gains.
#[derive(Default)]
pub(crate) struct Gathered {
    sections: Vec<String>,
    pub warnings: Vec<String>,
}

impl Gathered {
    pub fn between(&self, start: &str, end: Option<&str>) -> String {
        let parts = [start].into_iter().chain(self.sections.iter().map(String::as_str)).chain(end);
        parts.map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

/// The user's instructions, the project's from its root down, and the list of skills. Each file of
/// instructions is noted in `sources`.
pub(crate) fn gather(
    workdir: &Path,
    sandbox: Option<Sandbox>,
    env: &Env,
    sources: &mut Sources,
) -> Result<Gathered> {
    let Some(sandbox) = sandbox else { return read_all(workdir, env, false, sources) };
    // The task's own temporary folder cannot be made before the task.
    let tmpdir = tempfile::tempdir().map_err(|cause| Error::system("make a temporary folder", cause))?;
    let mut sandbox = Sandbox { writable: Vec::new(), tmpdir: tmpdir.path().join("tmp"), ..sandbox };
    // Before the first task there is no data dir to hide, and a sandbox needs one.
    if !sandbox.hidden.exists() {
        sandbox.hidden = tmpdir.path().to_owned();
    }
    sandbox.for_files(|| read_all(workdir, env, true, sources)).map_err(Error::refused)?
}

/// As [`gather`], for a task that has started, and whose worktree is made.
pub(crate) fn gather_in_worktree(workdir: &Path, sandbox: Option<Sandbox>, env: &Env) -> Result<String> {
    let read = |is_sandboxed| read_all(workdir, env, is_sandboxed, &mut Sources::default());
    let found = match sandbox {
        Some(sandbox) => sandbox.for_files(|| read(true)).map_err(Error::refused)?,
        None => read(false),
    };
    Ok(found?.between("", None))
}

/// Whether a file of this name can hold instructions or a skill.
pub(crate) fn is_source(path: &Path) -> bool {
    NAMES.iter().chain(&SKILL_NAMES).any(|name| path.ends_with(name))
}

fn read_all(workdir: &Path, env: &Env, is_sandboxed: bool, sources: &mut Sources) -> Result<Gathered> {
    let root = repository_root(workdir).unwrap_or(workdir);
    let project: Vec<_> = workdir.ancestors().take_while(|folder| folder.starts_with(root)).collect();
    let config = Config::file(env);
    let users = config.as_deref().and_then(Path::parent).map(|folder| ("user", folder));
    let mut found = Gathered::default();
    for (owner, folder) in users.into_iter().chain(project.iter().rev().map(|folder| ("project", *folder))) {
        let path = file_in(folder).unwrap_or_else(|| folder.join(NAMES[0]));
        let (text, digest) = match read_text(&path) {
            // The file may be one that the sandbox is meant to hide.
            Err(error) if is_sandboxed => {
                found.warnings.push(format!("instructions are left out of the sandboxed task: {error}"));
                continue;
            }
            result => result?.unzip(),
        };
        if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
            let name = path.strip_prefix(root).unwrap_or(&path).display();
            found.sections.push(format!("The {owner}'s instructions, from {name}:\n\n{}", text.trim()));
        }
        // A path that is not UTF-8 cannot be stored.
        sources.files.extend(path.to_str().is_some().then_some((path, digest)));
    }
    let home = env.get(OsStr::new("HOME")).map(Path::new).filter(|home| home.is_absolute());
    found.sections.extend(list(&project, home, &mut found.warnings));
    Ok(found)
}

fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.exists())
}

/// The instructions of the folders that hold `file`, outermost first, but for those that the model has.
pub(crate) fn for_file(files: &Files, file: &Path, conversation: &Conversation) -> Vec<Attachment> {
    let (workdir, file) = (files.resolve(Path::new("")), files.resolve(file));
    let root = repository_root(&workdir).unwrap_or(&workdir);
    let Ok(relative) = file.strip_prefix(root) else { return Vec::new() };
    // The system prompt has those of the working directory and above.
    let folders = relative.ancestors().skip(1).filter(|folder| {
        !workdir.starts_with(root.join(folder))
            && !folder.iter().any(|name| DEPENDENCY_FOLDERS.iter().any(|it| name == *it))
    });
    let folders: Vec<_> = folders.collect();
    if folders.is_empty() {
        return Vec::new();
    }
    let read = |folder: &&Path| {
        let path = file_in(&root.join(folder)).filter(|path| *path != file)?;
        let name = path.strip_prefix(root).ok()?.to_string_lossy().into_owned();
        let text = match (!conversation.has_instructions(&name)).then(|| read_text(&path))? {
            Ok(found) => shortened(files.mask.text(found?.0.trim())),
            Err(error) => format!("[{error}]"),
        };
        (!text.is_empty()).then(|| Attachment::Instructions { path: name, text: text.into() })
    };
    files.confined(|| folders.iter().rev().filter_map(read).collect()).unwrap_or_default()
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_RESULT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_RESULT_BYTES));
        text += "\n[The file goes on; read its rest with read_file.]";
    }
    text
}

const SKILL_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
const SKILL_NAMES: [&str; 4] = ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"];
/// Each one is in every request.
const MAX_SKILLS: usize = 100;
/// The limits of the Agent Skills specification, in characters.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;

/// The system prompt's list. `project` runs from the working directory up, and the first of a name wins.
fn list(project: &[&Path], home: Option<&Path>, warnings: &mut Vec<String>) -> Option<String> {
    // Relative paths hold in a worktree too, and keep the prompt the same for all tasks.
    let own = project.iter().enumerate().map(|(depth, folder)| (*folder, PathBuf::from("../".repeat(depth))));
    let bases = own.chain(home.map(|home| (home, home.to_owned())));
    let files =
        bases.flat_map(|(base, shown)| files_under(base).map(move |it| (base.join(&it), shown.join(it))));
    let (mut names, mut lines) = (BTreeSet::new(), Vec::new());
    for (path, shown) in files {
        let skill = match read_text(&path) {
            Ok(found) => found.map(|(text, _)| Skill::parse(&text, &path)),
            Err(error) => {
                warnings.push(format!("a skill is left out: {error}"));
                None
            }
        };
        let Some(skill) = skill.filter(|it| names.insert(it.name.clone()) && !it.is_manual) else { continue };
        if lines.len() == MAX_SKILLS {
            warnings.push(format!(
                "only {MAX_SKILLS} skills are listed; {} is the first left out",
                path.display()
            ));
            break;
        }
        if skill.description.is_empty() {
            warnings
                .push(format!("{} has no `description` between two `---` lines at its top", path.display()));
        }
        lines.push(format!("- {} ({}): {}", skill.name, shown.display(), skill.description));
    }
    let heading = "Skills. When one fits the job, read its file first; paths in it start at its folder.";
    (!lines.is_empty()).then(|| format!("{heading}\n{}", lines.join("\n")))
}

/// Each skill's file, relative to `base`, in a fixed order.
fn files_under(base: &Path) -> impl Iterator<Item = PathBuf> {
    SKILL_FOLDERS.into_iter().flat_map(move |folder| {
        let entries = fs::read_dir(base.join(folder)).into_iter().flatten().flatten();
        let skills: BTreeSet<_> = entries.map(|entry| Path::new(folder).join(entry.file_name())).collect();
        skills.into_iter().filter_map(move |skill| {
            SKILL_NAMES.iter().map(|name| skill.join(name)).find(|file| base.join(file).exists())
        })
    })
}

struct Skill {
    name: String,
    description: String,
    /// Only a person may call for it.
    is_manual: bool,
}

impl Skill {
    fn parse(text: &str, path: &Path) -> Self {
        let mut lines = text.trim_start().split(['\n', '\r']).map(str::trim_end);
        let has_front_matter = lines.next() == Some("---");
        let front: Vec<_> = lines.take_while(|line| has_front_matter && *line != "---").collect();
        let field =
            |key, limit| value(&front, key).unwrap_or_default().chars().take(limit).collect::<String>();
        let folder = || path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into();
        Self {
            name: Some(field("name", MAX_NAME)).filter(|name| !name.is_empty()).unwrap_or_else(folder),
            description: field("description", MAX_DESCRIPTION),
            is_manual: field("disable-model-invocation", 4).eq_ignore_ascii_case("true"),
        }
    }
}

/// A top-level field's text, on one line. Many skills have an unquoted `: ` in their description, which a
/// YAML parser refuses and other agents accept.
fn value(front: &[&str], key: &str) -> Option<String> {
    let mut lines = front.iter();
    let first = lines.find_map(|line| {
        line.split_once(':')
            .filter(|(name, _)| name.trim_end().eq_ignore_ascii_case(key))
            .map(|it| it.1.trim())
    })?;
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let is_block = first.starts_with(['|', '>']);
    let words =
        (!is_block).then_some(&first).into_iter().chain(rest).flat_map(|line| line.split_whitespace());
    let text = words.collect::<Vec<_>>().join(" ");
    let single = || Some(text.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'"));
    let double = || serde_json::from_str::<String>(&text).ok().map(|it| it.replace('\n', " "));
    Some(single().or_else(double).unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_read_in_each_form_that_people_write() {
        for written in [
            "description: Use it: it's quick",
            "Description : \"Use it: it's quick\"  ",
            "description: 'Use it: it''s quick'",
            "description: >-\n  Use it:\n\n  it's quick",
            "description:\n\tUse it: it's\n\tquick",
            "metadata:\n  description: other\ndescription: |\n  Use it: it's quick",
        ] {
            let text = format!("\n---\n{written}\nlicense: MIT\n---\nname: in the body");
            let skill = Skill::parse(&text, Path::new("skills/release/SKILL.md"));
            assert_eq!((&*skill.name, &*skill.description), ("release", "Use it: it's quick"), "{written}");
        }
    }
}
