//! The limits and prices of the vendors' current models. `scripts/update_catalog.py` writes the table.

use basis_tasks_core::{Limits, LongContext, ModelSpec, Price};

use crate::address::Address;
use crate::providers::Provider;

const TABLE: &str = include_str!("catalog.tsv");

/// Their models cannot be run by others, so a name means the same model behind any gateway.
const CLOSED_VENDORS: [&str; 4] = ["anthropic", "openai", "gemini", "xai"];

/// What the built-in table says of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KnownModel {
    pub limits: Limits,
    pub price: Price,
}

/// Also finds a model under a gateway's name for it, such as `anthropic/claude-sonnet-5.6`, or with a date.
pub fn known_model(spec: &ModelSpec) -> Option<KnownModel> {
    // A local server has whatever the user has loaded, under any name.
    if Provider::named(&spec.provider).is_some_and(|provider| provider.server.is_some()) {
        return None;
    }
    let host = Address::parse(&spec.base_url).ok().and_then(|address| Provider::hosted_at(&address.origin));
    let server = host.map_or(spec.provider.as_str(), |vendor| vendor.name);
    let bare = spec.model.rsplit('/').next()?;
    let row = [&spec.model, bare, without_date(bare)].into_iter().find_map(|name| {
        lines().find(|line| {
            let mut columns = line.split('\t');
            columns.next().is_some_and(|vendor| vendor == server || CLOSED_VENDORS.contains(&vendor))
                && columns.next().is_some_and(|model| is_same(model, name))
        })
    })?;
    parse(&row.split('\t').collect::<Vec<_>>())
}

fn lines() -> impl Iterator<Item = &'static str> {
    TABLE.lines().filter(|line| !line.starts_with('#'))
}

fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.replace('.', "-").eq_ignore_ascii_case(&other.replace('.', "-"))
}

/// Takes off `-20251001`, `@20251001` or `-2025-10-01`.
fn without_date(name: &str) -> &str {
    let is_date = |text: &str| text.replace('-', "").parse::<u32>().is_ok_and(|date| date > 20_000_000);
    let mut starts = name.match_indices(['-', '@']).map(|(start, _)| start);
    starts
        .find(|start| name[start + 1..].starts_with("20") && is_date(&name[start + 1..]))
        .map_or(name, |start| &name[..start])
}

fn parse(row: &[&str]) -> Option<KnownModel> {
    let [_vendor, _model, window, output, prices @ ..] = row else { return None };
    let limits =
        Limits { context_window: Some(window.parse().ok()?), max_output_tokens: Some(output.parse().ok()?) };
    Some(KnownModel { limits, price: parse_price(prices)? })
}

fn parse_price(columns: &[&str]) -> Option<Price> {
    let [input, output, cache_read, cache_write, tier @ ..] = columns else { return None };
    let long_context = match tier {
        [] => None,
        [above, prices @ ..] => {
            Some(Box::new(LongContext { above_tokens: above.parse().ok()?, price: parse_price(prices)? }))
        }
    };
    Some(Price {
        input: input.parse().ok()?,
        output: output.parse().ok()?,
        cache_read: cache_read.parse().ok(),
        cache_write: cache_write.parse().ok(),
        long_context,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::providers::PROVIDERS;

    fn find(provider: &str, base_url: &str, model: &str) -> Option<KnownModel> {
        known_model(&ModelSpec { provider: provider.into(), base_url: base_url.into(), model: model.into() })
    }

    #[test]
    fn every_row_is_sound() {
        let rows = || lines().map(|line| line.split('\t').collect::<Vec<_>>());
        for row in rows() {
            let KnownModel { limits, price } = parse(&row).unwrap_or_else(|| panic!("{row:?}"));
            assert!(limits.context_window >= Some(8000) && price.input > 0.0, "{row:?}");
            assert!(price.long_context.is_none_or(|tier| tier.price.input >= price.input), "{row:?}");
        }
        assert!(rows().any(|row| parse(&row).is_some_and(|model| model.price.long_context.is_some())));
    }

    #[test]
    fn every_vendors_default_model_is_known() {
        // OpenRouter's default is a router, and its replies say what they cost.
        for vendor in PROVIDERS.iter().filter(|it| it.name != "openrouter" && it.server.is_none()) {
            let (Some(url), Some(model)) = (vendor.base_url, vendor.model) else { continue };
            assert!(find(vendor.name, url, model).is_some(), "{model}");
        }
    }

    #[test]
    fn a_closed_model_is_found_behind_a_gateway_and_with_a_date() {
        let expected = find("anthropic", "http://gateway", "claude-sonnet-5-6").unwrap();
        for name in
            ["anthropic/claude-sonnet-5.6", "Claude-Sonnet-5-6@20261221", "claude-sonnet-5-6-2026-12-21"]
        {
            assert_eq!(find("openai-compatible", "http://gateway", name).as_ref(), Some(&expected), "{name}");
        }
        for name in ["claude-sonnet-5-60", "claude-sonnet-5-6-fast", "anthropic/claude-sonnet-5.6:free", ""] {
            assert_eq!(find("openrouter", "http://gateway", name), None, "{name}");
        }
    }

    #[test]
    fn an_open_model_is_known_only_at_its_vendor() {
        let model = "mistral-medium-latest";
        assert!(find("openai-compatible", "https://api.mistral.ai/v1", model).is_some());
        assert_eq!(find("openai-compatible", "http://localhost:1234", model), None);
        assert_eq!(find("ollama", "http://localhost:11434", "claude-sonnet-5-6"), None);
    }
}
