//! Reads one server's entry, in the spelling of any client.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use super::table::{Table, ignoring, normal};
use crate::{
    config::ServerConfig,
    variables::{Variables, parse_env_file},
};

/// `timeout` is in milliseconds for Claude Code and Gemini CLI. Cline and its forks mean seconds, up to this.
const MAX_AMBIGUOUS_TIMEOUT: f64 = 3600.0;

/// What to do in place of a key that is ignored.
const ADVICE: [(&[&str], &str); 4] = [
    (&["timeout"], "for a limit, write `call_timeout` with a unit"),
    (&["sandbox", "sandboxenabled"], "to confine it, use --sandbox"),
    (&["tools", "defaulttoolsapprovalmode"], "to be asked before a call, use --ask-before"),
    (&["oauth", "auth", "scopes", "headershelper"], "to sign in, give a token in `headers`"),
];

pub(super) struct EntryReader<'a> {
    pub variables: Variables<'a>,
    pub read_env_file: &'a dyn Fn(&Path) -> Result<String, String>,
    /// Whether `$NAME` is a variable in every value of the file.
    pub is_gemini: bool,
    /// The defaults of the file's inputs, by id.
    pub inputs: BTreeMap<String, String>,
}

impl EntryReader<'_> {
    /// The server and a warning of the keys that are ignored, or why it cannot be served.
    pub fn read(&self, entry: &Value) -> Result<(ServerConfig, Option<String>), String> {
        let mut table = Table::new(entry).ok_or("it must be a table with a `command` or a `url`")?;
        let mut server = ServerConfig::default();
        let switches = (table.flag(&["disabled"])?, table.flag(&["enabled"])?);
        if let (Some(true), _) | (_, Some(false)) = switches {
            return Ok((ServerConfig { disabled: true, ..server }, None));
        }
        server.command = table.text(&["command"])?.map(|text| self.template(&text));
        server.url = table.text(&["httpurl", "url", "serverurl"])?.map(|text| self.template(&text));
        match (
            table.text(&["type", "transport"])?.as_deref().map(normal).as_deref(),
            &server.command,
            &server.url,
        ) {
            (None | Some("stdio" | "local"), Some(_), None) => self.read_program(&mut table, &mut server)?,
            (None | Some("http" | "streamablehttp" | "remote"), None, Some(_)) => {
                self.read_headers(&mut table, &mut server)?;
            }
            (Some(kind), Some(_), None) | (Some(kind), None, Some(_)) => {
                return Err(format!(
                    "the type `{kind}` is not supported; use `stdio` with a command, or `http` with a url"
                ));
            }
            _ => return Err("it needs either a `command` or a `url`".into()),
        }
        server.trusted = table.flag(&["trusted"])?.unwrap_or(false);
        read_tool_switches(&mut table, &mut server)?;
        read_timeouts(&mut table, &mut server)?;
        server.timeouts()?;
        server.endpoint(self.variables)?;

        let is_ignored = |names: &[&str]| table.rest().any(|key| names.contains(&&*normal(key)));
        let advice = ADVICE.iter().filter(|(names, _)| is_ignored(names));
        let warning = ignoring(table.rest().map(String::from))
            .map(|warning| advice.fold(warning, |warning, (_, advice)| format!("{warning}; {advice}")));
        Ok((server, warning))
    }

    fn read_program(&self, table: &mut Table, server: &mut ServerConfig) -> Result<(), String> {
        let args = table.texts(&["args"])?.unwrap_or_default();
        server.args = args.iter().map(|text| self.template(text)).collect();
        // Cursor takes a whole command line. A path may have spaces, so only a bare name is split off.
        if let Some(words) = server.command.as_deref().and_then(shlex::split)
            && let [program, rest @ ..] = &words[..]
            && !rest.is_empty()
            && !program.contains(['/', '$'])
        {
            server.command = Some(program.clone());
            server.args.splice(..0, rest.to_vec());
        }
        server.cwd = table.text(&["cwd"])?.map(|text| self.template(&text));

        // Codex passes on those of these variables that are set.
        let name = |item: &Value| item.as_str().or(item["name"].as_str()).map(String::from);
        let passed: Option<Vec<_>> = table
            .read(&["envvars"], "a list of names", |list| list.as_array()?.iter().map(name).collect())?;
        for name in passed.into_iter().flatten().filter(|name| self.variables.get(name).is_some()) {
            server.env.insert(name.clone(), Some(format!("${{env:{name}}}")));
        }
        for (name, value) in table.pairs(&["env"])? {
            server.env.insert(name, value.map(|text| self.value_template(&text)));
        }
        if let Some(file) = table.text(&["envfile"])? {
            let path = self.variables.workdir.join(self.variables.expand_path(&self.template(&file))?);
            server.file_env = (self.read_env_file)(&path)
                .and_then(|text| parse_env_file(&text))
                .map_err(|cause| format!("its envFile {}: {cause}", path.display()))?;
        }
        Ok(())
    }

    fn read_headers(&self, table: &mut Table, server: &mut ServerConfig) -> Result<(), String> {
        for (name, value) in table.pairs(&["headers", "httpheaders"])? {
            server.headers.extend(value.map(|text| (name, self.value_template(&text))));
        }
        // Codex leaves out a header whose variable is not set, but insists on the bearer token.
        for (name, variable) in table.pairs(&["envhttpheaders"])? {
            let variable = variable.filter(|variable| self.variables.get(variable).is_some());
            server.headers.extend(variable.map(|variable| (name, format!("${{env:{variable}}}"))));
        }
        if let Some(variable) = table.text(&["bearertokenenvvar"])? {
            // Not named, since people put the token itself here by mistake.
            self.variables
                .get(&variable)
                .ok_or("the variable that `bearer_token_env_var` names is not set")?;
            server.headers.insert("Authorization".into(), format!("Bearer ${{env:{variable}}}"));
        }
        Ok(())
    }

    /// `text` with its variables in the one form that is saved.
    fn template(&self, text: &str) -> String {
        let text = if self.is_gemini { self.variables.add_braces(text) } else { text.to_owned() };
        self.inputs.iter().fold(text, |text, (id, default)| {
            text.replace(&format!("${{input:{id}}}"), &format!("${{input:{id}:-{default}}}"))
        })
    }

    /// For `env` and `headers`, where `$NAME` and `Bearer $NAME` are variables whatever the file is called.
    fn value_template(&self, text: &str) -> String {
        match text.strip_prefix("Bearer ").unwrap_or(text).starts_with('$') {
            true => self.template(&self.variables.add_braces(text)),
            false => self.template(text),
        }
    }
}

fn read_tool_switches(table: &mut Table, server: &mut ServerConfig) -> Result<(), String> {
    // Gemini CLI allows `name(arguments)`.
    let names = |texts: Vec<String>| -> Vec<String> {
        texts.iter().filter_map(|text| text.split('(').next()).map(String::from).collect()
    };
    server.enabled_tools = table.texts(&["enabledtools", "includetools"])?.map(names);
    // A list in the files of GitHub Copilot. In those of Codex it is a table of approval modes.
    if server.enabled_tools.is_none() && table.has("tools", Value::is_array) {
        server.enabled_tools = table.texts(&["tools"])?;
    }
    while let Some(texts) = table.texts(&["disabledtools", "excludetools"])? {
        server.disabled_tools.extend(names(texts));
    }
    Ok(())
}

fn read_timeouts(table: &mut Table, server: &mut ServerConfig) -> Result<(), String> {
    server.call_timeout = table.text(&["calltimeout"])?.or(table.duration(&["tooltimeoutsec"], 1000.0)?);
    let is_in_millis = |value: &Value| value.as_f64().is_some_and(|count| count > MAX_AMBIGUOUS_TIMEOUT);
    if server.call_timeout.is_none() && table.has("timeout", is_in_millis) {
        server.call_timeout = table.duration(&["timeout"], 1.0)?;
    }
    server.start_timeout = (table.text(&["starttimeout"])?)
        .or(table.duration(&["startuptimeoutsec"], 1000.0)?)
        .or(table.duration(&["startuptimeoutms"], 1.0)?);
    Ok(())
}
