//! The providers, as data.

use basis_tasks_http::{Env, variable};

use crate::address::{Address, Origin};
use crate::local::LocalServer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Chat,
    Anthropic,
    Responses,
}

impl Protocol {
    pub(crate) fn route(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Anthropic => "/messages",
            Self::Responses => "/responses",
        }
    }
}

/// A way in which a server departs from plain chat completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quirk {
    /// The output cap is `max_completion_tokens`.
    CompletionTokens,
    /// Call ids have at most 40 characters.
    ShortIds,
    /// Call ids are nine letters and digits.
    NineCharacterIds,
    /// A user message may follow only the system's or the assistant's.
    AlternatingRoles,
    /// `stream_options` is refused as an unknown field.
    NoStreamOptions,
    /// The effort is `reasoning.effort`.
    NestedEffort,
    /// Every assistant message needs `reasoning_content`, even if empty.
    ReasoningContent,
    /// The first call of every reply needs a thought signature.
    ThoughtSignatures,
    /// Requests with the same `prompt_cache_key` are routed to the same cache.
    CacheKey,
    /// Claude is cached only if the request has `cache_control`.
    CacheControl,
}

#[derive(Debug)]
pub(crate) struct Provider {
    pub(crate) name: &'static str,
    pub(crate) protocol: Protocol,
    pub(crate) base_url: Option<&'static str>,
    pub(crate) base_url_variable: Option<&'static str>,
    pub(crate) key_variables: &'static [&'static str],
    pub(crate) model: Option<&'static str>,
    /// How its own models' names start, to choose among several vendors' keys.
    pub(crate) model_prefixes: &'static [&'static str],
    pub(crate) quirks: &'static [Quirk],
    /// Variables of the vendor's SDK, each with the header that it sets.
    pub(crate) header_variables: &'static [(&'static str, &'static str)],
    /// The variable of the vendor's SDK that holds a `NAME: VALUE` on each line.
    pub(crate) header_list_variable: Option<&'static str>,
    pub(crate) server: Option<LocalServer>,
}

pub(crate) const COMPATIBLE: Provider = Provider {
    name: "openai-compatible",
    protocol: Protocol::Chat,
    base_url: None,
    base_url_variable: None,
    key_variables: &[],
    model: None,
    model_prefixes: &[],
    quirks: &[],
    header_variables: &[],
    header_list_variable: None,
    server: None,
};

/// Sent as a bearer token, where Anthropic's other keys go in `x-api-key`.
pub(crate) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

pub(crate) const AZURE_KEY: &str = "AZURE_OPENAI_API_KEY";
/// Each Azure resource has a host of its own under one of these.
const AZURE_DOMAINS: [&str; 3] =
    [".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"];

const OPENAI_QUIRKS: &[Quirk] = &[Quirk::CompletionTokens, Quirk::ShortIds, Quirk::CacheKey];

/// When several vendors' keys are set, the first here is chosen.
pub(crate) static PROVIDERS: [Provider; 14] = [
    Provider {
        name: "anthropic",
        protocol: Protocol::Anthropic,
        base_url: Some("https://api.anthropic.com"),
        base_url_variable: Some("ANTHROPIC_BASE_URL"),
        key_variables: &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN],
        model: Some("claude-sonnet-5-6"),
        model_prefixes: &["claude"],
        header_list_variable: Some("ANTHROPIC_CUSTOM_HEADERS"),
        ..COMPATIBLE
    },
    Provider {
        name: "openai",
        protocol: Protocol::Responses,
        base_url: Some("https://api.openai.com/v1"),
        base_url_variable: Some("OPENAI_BASE_URL"),
        key_variables: &["OPENAI_API_KEY"],
        model: Some("gpt-5.6-terra"),
        model_prefixes: &["gpt", "o1", "o3", "o4"],
        quirks: OPENAI_QUIRKS,
        header_variables: &[
            ("OPENAI_ORG_ID", "openai-organization"),
            ("OPENAI_PROJECT_ID", "openai-project"),
        ],
        header_list_variable: Some("OPENAI_CUSTOM_HEADERS"),
        ..COMPATIBLE
    },
    COMPATIBLE,
    Provider {
        name: "gemini",
        base_url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        base_url_variable: Some("GEMINI_BASE_URL"),
        key_variables: &["GEMINI_API_KEY"],
        model: Some("gemini-flash-latest"),
        model_prefixes: &["gemini"],
        quirks: &[Quirk::ThoughtSignatures],
        ..COMPATIBLE
    },
    Provider {
        name: "deepseek",
        base_url: Some("https://api.deepseek.com/v1"),
        base_url_variable: Some("DEEPSEEK_BASE_URL"),
        key_variables: &["DEEPSEEK_API_KEY"],
        model: Some("deepseek-v4-pro"),
        model_prefixes: &["deepseek"],
        quirks: &[Quirk::ReasoningContent],
        ..COMPATIBLE
    },
    Provider {
        name: "mistral",
        base_url: Some("https://api.mistral.ai/v1"),
        base_url_variable: Some("MISTRAL_BASE_URL"),
        key_variables: &["MISTRAL_API_KEY"],
        model: Some("mistral-medium-latest"),
        model_prefixes: &["mistral", "magistral", "ministral", "codestral", "devstral"],
        quirks: &[Quirk::NineCharacterIds, Quirk::AlternatingRoles, Quirk::NoStreamOptions, Quirk::CacheKey],
        ..COMPATIBLE
    },
    Provider {
        name: "openrouter",
        base_url: Some("https://openrouter.ai/api/v1"),
        base_url_variable: Some("OPENROUTER_BASE_URL"),
        key_variables: &["OPENROUTER_API_KEY"],
        model: Some("openrouter/auto"),
        quirks: &[Quirk::NestedEffort, Quirk::CacheControl],
        ..COMPATIBLE
    },
    Provider {
        name: "groq",
        base_url: Some("https://api.groq.com/openai/v1"),
        base_url_variable: Some("GROQ_BASE_URL"),
        key_variables: &["GROQ_API_KEY"],
        model: Some("openai/gpt-oss-120b"),
        ..COMPATIBLE
    },
    Provider {
        name: "xai",
        base_url: Some("https://api.x.ai/v1"),
        base_url_variable: Some("XAI_BASE_URL"),
        key_variables: &["XAI_API_KEY"],
        model: Some("grok-4.6"),
        model_prefixes: &["grok"],
        ..COMPATIBLE
    },
    // The model is the name of a deployment, which each user chooses.
    Provider {
        name: "azure",
        base_url_variable: Some("AZURE_OPENAI_ENDPOINT"),
        key_variables: &[AZURE_KEY],
        quirks: OPENAI_QUIRKS,
        ..COMPATIBLE
    },
    Provider {
        name: "lm-studio",
        base_url: Some("http://localhost:1234/v1"),
        server: Some(LocalServer::LmStudio),
        ..COMPATIBLE
    },
    Provider {
        name: "ollama",
        base_url: Some("http://localhost:11434/v1"),
        base_url_variable: Some("OLLAMA_BASE_URL"),
        server: Some(LocalServer::Ollama),
        ..COMPATIBLE
    },
    // These two apply each model's own chat template, and many templates insist on alternation.
    Provider {
        name: "llama.cpp",
        base_url: Some("http://localhost:8080/v1"),
        // The server answers with the model it has loaded, whatever the name.
        model: Some("default"),
        server: Some(LocalServer::LlamaCpp),
        quirks: &[Quirk::AlternatingRoles],
        ..COMPATIBLE
    },
    Provider {
        name: "vllm",
        base_url: Some("http://localhost:8000/v1"),
        base_url_variable: Some("VLLM_BASE_URL"),
        server: Some(LocalServer::Vllm),
        quirks: &[Quirk::AlternatingRoles],
        ..COMPATIBLE
    },
];

/// The values of `--provider`.
pub fn provider_names() -> Vec<&'static str> {
    PROVIDERS.iter().map(|provider| provider.name).collect()
}

/// The value of `--provider` that `name` spells.
pub fn provider_name(name: &str) -> Option<&'static str> {
    Provider::named(name).map(|provider| provider.name)
}

/// The values of `--effort`. Not every model takes every one.
pub fn effort_levels() -> &'static [&'static str] {
    &["none", "minimal", "low", "medium", "high", "xhigh", "max"]
}

impl Provider {
    /// Letter case and punctuation aside, so `vLLM` and `llama-cpp` are found.
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        fn letters(text: &str) -> impl Iterator<Item = char> {
            text.chars().filter(|c| !".-_ ".contains(*c)).map(|c| c.to_ascii_lowercase())
        }
        PROVIDERS.iter().find(|provider| letters(provider.name).eq(letters(name)))
    }

    /// The vendor whose own service this is.
    pub(crate) fn hosted_at(origin: &Origin) -> Option<&'static Self> {
        let is_azure = AZURE_DOMAINS.iter().any(|domain| origin.host.ends_with(domain));
        let mut vendors = PROVIDERS.iter().filter(|it| origin.is_tls && !it.key_variables.is_empty());
        vendors.find(|vendor| match vendor.usual_origin() {
            Some(own) => own == *origin,
            None => is_azure && vendor.is_azure(),
        })
    }

    /// The local server whose usual port this is.
    pub(crate) fn usually_at(origin: &Origin) -> Option<&'static Self> {
        let mut local = PROVIDERS.iter().filter(|it| it.server.is_some() && origin.is_loopback());
        local.find(|provider| provider.usual_origin().is_some_and(|own| own.port == origin.port))
    }

    pub(crate) fn is_azure(&self) -> bool {
        self.key_variables == [AZURE_KEY]
    }

    fn usual_origin(&self) -> Option<Origin> {
        Some(Address::parse(self.base_url?).ok()?.origin)
    }

    /// The URL in the vendor's own variable.
    pub(crate) fn own_url(&self, env: &Env) -> Option<Address> {
        Address::parse(&variable(env, self.base_url_variable?)?).ok()
    }

    /// Whether this vendor's secrets may be sent to `address`.
    pub(crate) fn serves(&self, own_url: Option<&Address>, address: &Address) -> bool {
        Self::hosted_at(&address.origin).is_some_and(|host| host.name == self.name)
            || own_url.is_some_and(|own| address.is_under(own))
    }

    /// A vendor's service has its quirks under whatever provider name it is reached.
    pub(crate) fn quirks_at(&self, origin: &Origin) -> &'static [Quirk] {
        if origin.host.ends_with(".azure.com") && self.quirks.is_empty() {
            return OPENAI_QUIRKS;
        }
        Self::hosted_at(origin).map_or(self.quirks, |vendor| vendor.quirks)
    }
}
