//! Variables in a server's config, as Claude Code, Cursor, VS Code and Gemini CLI write them, and `envFile`.

use std::{collections::BTreeMap, ffi::OsStr, path::Path};

use basis_tasks_http::Env;

/// Of defaults within defaults.
const MAX_DEPTH: usize = 8;

/// What a config may refer to.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub env: &'a Env,
    pub workdir: &'a Path,
}

impl Variables<'_> {
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.env.get(OsStr::new(name)).map(|value| value.to_string_lossy().into())
    }

    /// Fills in `${NAME}` and `${NAME:-default}`, once: a value is never expanded in turn.
    pub(crate) fn expand(&self, text: &str) -> Result<String, String> {
        self.expand_within(text, MAX_DEPTH)
    }

    /// Also reads a leading `~/`.
    pub(crate) fn expand_path(&self, text: &str) -> Result<String, String> {
        match text.strip_prefix("~/") {
            Some(rest) => self.expand(&format!("${{HOME}}/{rest}")),
            None => self.expand(text),
        }
    }

    fn expand_within(&self, mut text: &str, depth: usize) -> Result<String, String> {
        let depth = depth.checked_sub(1).ok_or("its variables' defaults are nested too deeply")?;
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((inside, after)) = split_at_closing_brace(rest)
        {
            let (name, default) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
            expanded += before;
            expanded += &match (self.value(name), default) {
                (Ok(value), _) if !value.is_empty() || default.is_none() => value,
                (_, Some(default)) => self.expand_within(default, depth)?,
                (unset, None) => unset?,
            };
            text = after;
        }
        Ok(expanded + text)
    }

    fn value(&self, name: &str) -> Result<String, String> {
        let from_env = |name: &str| {
            self.get(name).ok_or_else(|| {
                format!("the variable {name} is not set; set it, or write a default as ${{{name}:-VALUE}}")
            })
        };
        let workdir = || self.workdir.to_string_lossy().into_owned();
        match name.split_once(':') {
            Some(("env", name)) => from_env(name),
            Some(("input", id)) => {
                let name = id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                self.get(&format!("MCP_INPUT_{name}")).ok_or_else(|| {
                    format!("a background task cannot ask for the input `{id}`; set MCP_INPUT_{name}")
                })
            }
            Some((kind, _)) => {
                Err(format!("a variable of the form ${{{kind}:…}} is not supported; write its value"))
            }
            None => match name {
                "workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR" => Ok(workdir()),
                "workspaceFolderBasename" => {
                    Ok(self.workdir.file_name().unwrap_or_default().to_string_lossy().into())
                }
                "userHome" => from_env("HOME"),
                "pathSeparator" | "/" => Ok("/".into()),
                _ => from_env(name),
            },
        }
    }

    /// Rewrites Gemini CLI's `$NAME` as `${NAME}`. As there, one that is not set stays as it is.
    pub(crate) fn add_braces(&self, text: &str) -> String {
        let mut parts = text.split('$');
        let mut braced = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_at(part.find(|c| !is_name_char(c)).unwrap_or(part.len()));
            braced += &match self.get(name) {
                Some(_) if name.starts_with(char::is_alphabetic) => format!("${{{name}}}{rest}"),
                _ => format!("${part}"),
            };
        }
        braced
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let (end, _) = text.char_indices().find(|(_, c)| {
        open += i32::from(*c == '{') - i32::from(*c == '}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// Reads `NAME=value` lines as VS Code does. The dotenv crates would expand a `$` in a password.
pub(crate) fn parse_env_file(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut variables = BTreeMap::new();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = (line.strip_prefix("export ").unwrap_or(line).split_once('='))
            .map(|(name, value)| (name.trim(), value))
            .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| is_name_char(c) || ".-".contains(c)))
            .ok_or_else(|| format!("line {number} is not NAME=value"))?;
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), first)) => {
                let mut quoted = first.to_owned();
                let mut line = first;
                while closing_quote(line, quote).is_none() {
                    line = lines.next().ok_or_else(|| format!("the quote on line {number} is not closed"))?.1;
                    quoted = quoted + "\n" + line;
                }
                quoted.truncate(closing_quote(&quoted, quote).unwrap_or_default());
                if quote == "'" { quoted } else { quoted.replace("\\n", "\n").replace("\\\"", "\"") }
            }
            _ => value.split(" #").next().unwrap_or_default().trim().to_owned(),
        };
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

fn closing_quote(text: &str, quote: &str) -> Option<usize> {
    text.match_indices(quote).map(|(at, _)| at).find(|at| quote == "'" || !text[..*at].ends_with('\\'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_once() {
        let env = [("TOKEN", "a${B}"), ("EMPTY", ""), ("HOME", "/me"), ("MCP_INPUT_API_KEY", "k")];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        let variables = Variables { env: &env, workdir: "/src/app".as_ref() };
        for (text, expected) in [
            ("${TOKEN} ${EMPTY:-x} ${NONE:-y} [${EMPTY}] $TOKEN ${", "a${B} x y [] $TOKEN ${"),
            ("${env:HOME} ${NONE:-${userHome}${/}x} ${input:api-key}", "/me /me/x k"),
            (
                "${workspaceFolder} ${workspaceFolderBasename} ${CLAUDE_PROJECT_DIR:-.}",
                "/src/app app /src/app",
            ),
        ] {
            assert_eq!(variables.expand(text).unwrap(), expected);
        }
        assert!(variables.expand(&("${A:-".repeat(99) + &"}".repeat(99))).unwrap_err().contains("nested"));
    }

    #[test]
    fn an_env_file_s_values_are_taken_as_they_are() {
        let text =
            "# keys\r\nexport A = two words # why\r\n\r\nB='pa$$ #\\n'\nC=\"x\\ny\n\\\"z\" # c\nD=\rE=a#b=c";

        let values: Vec<_> = parse_env_file(text).unwrap().into_values().collect();

        assert_eq!(values, ["two words", "pa$$ #\\n", "x\ny\n\"z", "", "a#b=c"]);
        assert_eq!(parse_env_file("A=1\nhush").unwrap_err(), "line 2 is not NAME=value");
        assert!(parse_env_file("A='hush\nB=1").unwrap_err().contains("line 1 is not closed"));
    }
}
