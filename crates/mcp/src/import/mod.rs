//! Finds the servers in the config files of Claude Code, Cursor, VS Code, Gemini CLI and Codex.

mod entry;
mod table;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path};

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::{Map, Value};

use self::{entry::EntryReader, table::Table};
use crate::{
    config::{ServerConfig, ServerConfigs},
    variables::Variables,
};

const EXPECTED: &str =
    r#"expected {"mcpServers": {"NAME": {"command": …}}}, or [mcp_servers.NAME] in a .toml file"#;

/// Gathers servers. A later one replaces an earlier one of its name.
pub struct Importer<'a> {
    reader: EntryReader<'a>,
    /// Each with its warning, if it has one.
    servers: BTreeMap<String, (ServerConfig, Option<String>)>,
    warnings: Vec<String>,
}

impl<'a> Importer<'a> {
    /// `read_env_file` gives the text of a server's `envFile`.
    pub fn new(variables: Variables<'a>, read_env_file: &'a dyn Fn(&Path) -> Result<String, String>) -> Self {
        let reader = EntryReader { variables, read_env_file, is_gemini: false, inputs: BTreeMap::new() };
        Self { reader, servers: BTreeMap::new(), warnings: Vec::new() }
    }

    /// Adds a table of entries by name.
    pub fn add_servers(&mut self, entries: &Map<String, Value>) {
        for (name, entry) in entries {
            let (server, warning) = match self.reader.read(entry) {
                Ok((server, ignored)) => (server, ignored),
                Err(fault) => {
                    let warning = format!("it is left out: {fault}");
                    (ServerConfig { fault: Some(fault), ..ServerConfig::default() }, Some(warning))
                }
            };
            self.servers.insert(name.clone(), (server, warning));
        }
    }

    /// Fails only if the file as a whole cannot be read.
    pub fn add_file(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let json = parse(path, text).map_err(|cause| format!("{cause}; {EXPECTED}"))?;
        let mut top = Table::new(&json).ok_or(EXPECTED)?;
        top.take(&["$schema"]);
        // The settings of VS Code have their servers here, and those of Gemini CLI their switches.
        let mut nested = top.table(&["mcp"])?.unwrap_or_default();
        // `~/.claude.json` has servers and switches for each project.
        let projects = top.take(&["projects"]).map(|(_, projects)| projects);
        let mut folders = self.reader.variables.workdir.ancestors();
        let project = folders.find_map(|folder| Table::new(projects?.get(folder.to_str()?)?));
        let mut project = project.unwrap_or_default();

        self.reader.is_gemini =
            path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("settings.json"))
                && !path.parent().is_some_and(|folder| folder.ends_with(".vscode"));
        let inputs = top.take(&["inputs"]).or(nested.take(&["inputs"]));
        self.reader.inputs = inputs.map(|(_, inputs)| input_defaults(inputs)).unwrap_or_default();

        let (mut entries, mut has_servers) = (Map::new(), projects.is_some());
        for table in [&mut top, &mut nested, &mut project] {
            while let Some(servers) = table.object(&["mcpservers", "servers"])? {
                entries.extend(servers.clone());
                has_servers = true;
            }
        }
        if !has_servers {
            return Err(format!("it names no servers; {EXPECTED}"));
        }
        if entries.is_empty() && projects.is_some() {
            self.warnings.push(format!("{}: it names no servers for this folder", path.display()));
        }
        self.add_servers(&entries);

        let allowed = nested.texts(&["allowed"])?.or(top.texts(&["allowmcpservers"])?);
        let mut excluded = nested.texts(&["excluded"])?.unwrap_or_default();
        excluded.extend(project.texts(&["disabledmcpservers"])?.unwrap_or_default());
        while let Some(names) =
            top.texts(&["excludemcpservers", "disabledmcpservers", "disabledmcpjsonservers"])?
        {
            excluded.extend(names);
        }
        let is_off =
            |name| excluded.contains(name) || allowed.as_ref().is_some_and(|all| !all.contains(name));
        for name in entries.keys().filter(|name| is_off(*name)) {
            self.servers.remove(name);
        }

        let ignored = top.rest().map(String::from).chain(nested.rest().map(|key| format!("mcp.{key}")));
        let ignored = ignored.chain(project.rest().map(|key| format!("projects.*.{key}")));
        self.warnings
            .extend(table::ignoring(ignored).map(|warning| format!("{}: {warning}", path.display())));
        Ok(())
    }

    /// The servers that are switched on, and the warnings for the user.
    pub fn finish(mut self) -> (ServerConfigs, Vec<String>) {
        let mut servers = ServerConfigs::new();
        for (name, (server, warning)) in self.servers.into_iter().filter(|(_, (server, _))| !server.disabled)
        {
            self.warnings.extend(warning.map(|warning| format!("the MCP server `{name}`: {warning}")));
            servers.insert(name, server);
        }
        (servers, self.warnings)
    }
}

/// An error names the line but does not quote it, since it may hold a secret.
fn parse(path: &Path, text: &str) -> Result<Value, String> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            format!("{} on line {}", error.message().trim(), 1 + before.filter(|byte| *byte == b'\n').count())
        });
    }
    // A missing comma in `args` is more likely a stray quote than two arguments.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    parse_to_serde_value(text, &options).map_err(|error| error.to_string())
}

/// The defaults of VS Code's `inputs`, by id.
fn input_defaults(inputs: &Value) -> BTreeMap<String, String> {
    let default = |input: &Value| Some((input["id"].as_str()?.into(), input["default"].as_str()?.into()));
    inputs.as_array().into_iter().flatten().filter_map(default).collect()
}
