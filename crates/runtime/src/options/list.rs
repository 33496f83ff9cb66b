//! The one list of settings, for flags, the config file, workflow steps and the library.

use std::path::PathBuf;

use basis_tasks_core::{At, Level, Network, OnCrash, Remedy, SandboxMode, Span};

#[cfg(feature = "clap")]
use super::value::Scalar;

/// The settings that a caller names. What is `None` comes from the environment, the config file or
/// a default at spawn, and stays as it is on resume.
///
/// Each field is the flag of the same name. `check_after` holds tools and a command in turn.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
#[non_exhaustive]
pub struct Options {
    /// The model's provider: anthropic, openai, openai-compatible, or a preset such as ollama
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"), arg(help_heading = "Model"))]
    pub provider: Option<String>,
    /// Where the provider's server is, with or without a closing /v1
    #[cfg_attr(feature = "clap", arg(long, value_name = "URL"), arg(help_heading = "Model"))]
    pub base_url: Option<String>,
    /// The model to ask
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"), arg(help_heading = "Model"))]
    pub model: Option<String>,
    /// A model to ask when the ones before it are down or out of quota; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "MODEL"), arg(help_heading = "Model"))]
    pub fallback_model: Option<Vec<String>>,
    /// How hard the model thinks: none, minimal, low, medium, high, xhigh or max
    #[cfg_attr(feature = "clap", arg(long, value_name = "LEVEL"), arg(help_heading = "Model"))]
    pub effort: Option<String>,
    /// The longest reply, in tokens
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u64::read), arg(help_heading = "Model"))]
    pub max_output_tokens: Option<u64>,
    /// The model's context in tokens, so that it is compacted before it is full
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u64::read), arg(help_heading = "Model"))]
    pub context_window: Option<u64>,
    /// Clear old tool outputs from the context once it has this many tokens (default 100000; 0 is never)
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u64::read), arg(help_heading = "Model"))]
    pub clear_outputs_at: Option<u64>,
    /// The silence after which a request is retried (default 5m)
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"), arg(help_heading = "Model"))]
    pub stream_timeout: Option<Span>,
    /// Retries of one request before the task blocks (default: as many as it takes)
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u32::read), arg(help_heading = "Model"))]
    pub max_retries: Option<u32>,
    /// A header for each request to the model's server; repeatable. It is masked, and never logged
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME: VALUE"), arg(help_heading = "Model"))]
    pub header: Option<Vec<String>>,
    /// A JSON object to merge into each request to the model's server
    #[cfg_attr(feature = "clap", arg(long, value_name = "JSON"), arg(help_heading = "Model"))]
    pub extra_body: Option<String>,
    /// Prints the API key, and runs again when the key is refused
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND"), arg(help_heading = "Model"))]
    pub key_command: Option<String>,

    /// Who answers: builtin (a model), shell (each message is a command), claude, codex, gemini, goose,
    /// opencode, or an agent from the config file
    #[cfg_attr(feature = "clap", arg(long, value_name = "AGENT"), arg(help_heading = "Agent"))]
    pub agent: Option<String>,
    /// An outside agent to take over when the ones before it fail; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "AGENT"), arg(help_heading = "Agent"))]
    pub fallback_agent: Option<Vec<String>>,
    /// Wait until an outside agent's usage limit resets, if it names the time, and do not block
    #[cfg_attr(
        feature = "clap",
        arg(long, num_args = 0, default_missing_value = "true"),
        arg(help_heading = "Agent")
    )]
    pub wait_for_reset: Option<bool>,
    /// Add the MCP servers of a file such as .mcp.json; repeatable. none leaves out the config file's
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"), arg(help_heading = "Agent"))]
    pub mcp_config: Option<Vec<PathBuf>>,
    /// Replaces the system prompt
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "TEXT", allow_hyphen_values = true),
        arg(help_heading = "Agent")
    )]
    pub system_prompt: Option<String>,
    /// Adds to the system prompt
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "TEXT", allow_hyphen_values = true),
        arg(help_heading = "Agent")
    )]
    pub append_system_prompt: Option<String>,
    /// Make a standing task: the prompt is its instructions, and each message gets a fresh context
    #[cfg_attr(
        feature = "clap",
        arg(long, num_args = 0, default_missing_value = "true"),
        arg(help_heading = "Agent")
    )]
    pub listener: Option<bool>,
    /// The shell for all commands (default: bash where there is one, or else /bin/sh)
    #[cfg_attr(feature = "clap", arg(long, value_name = "PROGRAM"), arg(help_heading = "Agent"))]
    pub shell: Option<String>,
    /// Ends a command that runs longer (default: 10m for a model's, none for the shell agent's)
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"), arg(help_heading = "Agent"))]
    pub command_timeout: Option<Span>,
    /// Model replies in one turn before the task blocks (default 1000)
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u64::read), arg(help_heading = "Agent"))]
    pub max_turn_replies: Option<u64>,
    /// Child tasks that work at once (default 8)
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u32::read), arg(help_heading = "Agent"))]
    pub max_children: Option<u32>,
    /// After a crash: auto (recover; the default), ask_user, or restart (the open turn)
    #[cfg_attr(feature = "clap", arg(long, value_name = "ACTION", value_parser = OnCrash::read), arg(help_heading = "Agent"))]
    pub on_crash: Option<OnCrash>,
    /// Runs when the task is done, failed or blocked, with its status as JSON on standard input
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND"), arg(help_heading = "Agent"))]
    pub notify: Option<String>,

    /// Use the flags of this profile: night, one from the config file, or none; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"), arg(help_heading = "Policy"))]
    pub profile: Option<Vec<String>>,
    /// Wait for approval before these calls: tool names, all, none, or a pattern such as 'shell(git push*)'
    #[cfg_attr(feature = "clap", arg(long, value_name = "RULES"), arg(help_heading = "Policy"))]
    pub ask_before: Option<Vec<String>>,
    /// Wait for approval after a call of these tools
    #[cfg_attr(feature = "clap", arg(long, value_name = "TOOLS"), arg(help_heading = "Policy"))]
    pub ask_after: Option<Vec<String>>,
    /// Refuse these calls, such as 'write_file(tests/**)'; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "RULES"), arg(help_heading = "Policy"))]
    pub deny: Option<Vec<String>>,
    /// Run these calls unasked, although --ask-before names their tool; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "RULES"), arg(help_heading = "Policy"))]
    pub allow: Option<Vec<String>>,
    /// Deny an approval, and leave a question unanswered, that has waited this long
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"), arg(help_heading = "Policy"))]
    pub ask_timeout: Option<Span>,
    /// Where tools may write: off (anywhere; the default), workspace, or read-only
    #[cfg_attr(feature = "clap", arg(long, value_name = "MODE", value_parser = SandboxMode::read), arg(help_heading = "Policy"))]
    pub sandbox: Option<SandboxMode>,
    /// Another folder that sandboxed tools may write; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"), arg(help_heading = "Policy"))]
    pub allow_write: Option<Vec<PathBuf>>,
    /// A file or folder that no tool can read or list, or none; repeatable. Implies --sandbox workspace
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATH"), arg(help_heading = "Policy"))]
    pub hide: Option<Vec<PathBuf>>,
    /// on (the default), or off: commands have only their own loopback. off implies --sandbox workspace
    #[cfg_attr(feature = "clap", arg(long, value_name = "MODE", value_parser = Network::read), arg(help_heading = "Policy"))]
    pub network: Option<Network>,

    /// Not before this time: 02:00, '2026-12-27 02:00', RFC 3339, +90m or now
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME"), arg(help_heading = "Time"))]
    pub at: Option<At>,

    /// Block after this many model replies
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u64::read), arg(help_heading = "Budgets"))]
    pub step_budget: Option<u64>,
    /// Block after this many tokens, in and out
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = u64::read), arg(help_heading = "Budgets"))]
    pub token_budget: Option<u64>,
    /// Block after this many US dollars
    #[cfg_attr(feature = "clap", arg(long, value_name = "USD", value_parser = f64::read), arg(help_heading = "Budgets"))]
    pub cost_budget: Option<f64>,
    /// Block after this much working time
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"), arg(help_heading = "Budgets"))]
    pub time_budget: Option<Span>,
    /// Block this long from now
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"), arg(help_heading = "Budgets"))]
    pub deadline: Option<Span>,

    /// What an answer must pass: none, basic (the default), strict (checks), or full (a review too)
    #[cfg_attr(feature = "clap", arg(long, value_name = "LEVEL", value_parser = Level::read), arg(help_heading = "Checks"))]
    pub validate: Option<Level>,
    /// A command that must exit 0 for an answer to count; repeatable
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND"), arg(help_heading = "Checks"))]
    pub check: Option<Vec<String>>,
    /// A command that must exit 0 after each call of these tools; repeatable
    #[cfg_attr(feature = "clap", arg(long, num_args = 2, value_names = ["TOOLS", "COMMAND"]), arg(help_heading = "Checks"))]
    pub check_after: Option<Vec<String>>,
    /// Fail an answer while a file that matches differs from the start; repeatable. !GLOB makes an exception
    #[cfg_attr(feature = "clap", arg(long, value_name = "GLOB"), arg(help_heading = "Checks"))]
    pub protect: Option<Vec<String>>,
    /// What follows each failed validation in turn (default retry,retry,alternative,ask_user)
    #[cfg_attr(feature = "clap", arg(long, value_name = "LIST", value_parser = Remedy::read, value_delimiter = ','), arg(help_heading = "Checks"))]
    pub on_invalid: Option<Vec<Remedy>>,
}

super::keys::by_key! {
    provider, base_url, model, fallback_model, effort, max_output_tokens, context_window, stream_timeout,
    max_retries, agent, system_prompt, append_system_prompt, listener, shell, command_timeout, max_turn_replies,
    max_children, on_crash, notify, ask_before, ask_after, deny, sandbox, allow_write, step_budget,
    clear_outputs_at, token_budget, cost_budget, time_budget, deadline, validate, check, check_after, on_invalid,
    at, profile, allow, ask_timeout, hide, network, protect,
    fallback_agent, wait_for_reset, mcp_config, header, extra_body, key_command
}
