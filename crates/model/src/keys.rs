//! Which key may go to which server, and what must be hidden from everything else.

use std::ffi::OsStr;
use std::fmt;

use basis_tasks_core::ModelSpec;

use crate::address::Address;
use crate::env::{Env, variable};
use crate::providers::{PROVIDERS, Provider};
use crate::setup::SetupError;

/// Goes to the primary model's server, whichever that is.
pub const PRIMARY_KEY: &str = "BASIS_TASKS_API_KEY";
/// Goes to a fallback's server that has no other key.
pub(crate) const FALLBACK_KEY: &str = "BASIS_TASKS_FALLBACK_API_KEY";

/// Shorter keys are placeholders such as `none`, and masking those would garble ordinary text.
const SHORTEST_SECRET: usize = 16;

/// The keys in a task's environment.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    keys: Vec<Key>,
    primary: Option<Address>,
    /// The variables that belong to the task's own providers.
    withheld: Vec<&'static str>,
}

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) variable: &'static str,
    pub(crate) value: String,
    /// Set for a vendor's key, with the URL in that vendor's own variable.
    vendor: Option<(&'static Provider, Option<Address>)>,
}

impl Keys {
    /// `models` has the primary first, then the fallbacks.
    pub fn new(models: &[ModelSpec], env: &Env) -> Self {
        let general = [PRIMARY_KEY, FALLBACK_KEY].map(|name| (name, None));
        let of_vendors = (PROVIDERS.iter())
            .flat_map(|vendor| vendor.key_variables.iter().map(move |name| (*name, Some(vendor))));
        let own_url = |vendor: &Provider| Address::parse(&variable(env, vendor.base_url_variable?)?).ok();
        let found = general.into_iter().chain(of_vendors).filter_map(|(name, vendor)| {
            let value = variable(env, name)?;
            Some(Key { variable: name, value, vendor: vendor.map(|vendor| (vendor, own_url(vendor))) })
        });
        let mut keys = Self {
            keys: found.collect(),
            primary: models.first().and_then(|model| Address::parse(&model.base_url).ok()),
            withheld: vec![PRIMARY_KEY, FALLBACK_KEY],
        };
        for model in models {
            let used = keys.for_model(model).map(|key| key.variable);
            let own = Provider::named(&model.provider).map_or(&[][..], |provider| provider.key_variables);
            keys.withheld.extend(own.iter().copied().chain(used));
        }
        keys
    }

    /// Whether a variable must be kept out of commands' environment: it is one that the task's
    /// providers read a key from, or it holds such a key. Other vendors' keys stay, since the work
    /// may need them.
    pub fn is_withheld(&self, name: &OsStr, value: &OsStr) -> bool {
        let value = value.to_string_lossy();
        let is_held = |key: &Key| self.withheld.contains(&key.variable) && value.contains(&key.value);
        self.withheld.iter().any(|withheld| name == *withheld) || self.secret_keys().any(is_held)
    }

    /// Every key to mask, in use or not, longest first.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets: Vec<String> = self.secret_keys().map(|key| key.value.clone()).collect();
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.dedup();
        secrets
    }

    pub(crate) fn mask(&self, text: String) -> String {
        self.secrets().iter().fold(text, |text, secret| text.replace(secret, "[key]"))
    }

    pub(crate) fn for_model(&self, model: &ModelSpec) -> Option<&Key> {
        let address = Address::parse(&model.base_url).ok()?;
        let named = |name: &str| self.keys.iter().find(|key| key.variable == name);
        let host = Provider::hosted_at(&address.origin);
        let allowed = self.keys.iter().filter(|key| {
            key.vendor.as_ref().is_some_and(|(vendor, own_url)| {
                host.is_some_and(|host| host.name == vendor.name)
                    || own_url.as_ref().is_some_and(|own| address.is_under(own))
            })
        });
        // One gateway may stand in several vendors' variables.
        let of_vendor =
            allowed.min_by_key(|key| key.vendor.as_ref().is_none_or(|(v, _)| v.name != model.provider));
        if self.primary.as_ref().is_some_and(|primary| primary.origin == address.origin) {
            named(PRIMARY_KEY).or(of_vendor)
        } else {
            of_vendor.or_else(|| named(FALLBACK_KEY))
        }
    }

    /// What to tell a person whose request to `model` was refused as unauthorised.
    pub(crate) fn advice(&self, model: &ModelSpec) -> String {
        let origin = Address::parse(&model.base_url).ok().map(|address| address.origin);
        let is_primary = self.primary.as_ref().map(|primary| &primary.origin) == origin.as_ref();
        match self.for_model(model) {
            Some(key) => format!("the key came from {}", key.variable),
            None => format!("no key was sent: set {}", if is_primary { PRIMARY_KEY } else { FALLBACK_KEY }),
        }
    }

    fn secret_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| key.value.len() >= SHORTEST_SECRET)
    }
}

impl Key {
    pub(crate) fn check(&self) -> Result<(), SetupError> {
        let is_printable = self.value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        if is_printable { Ok(()) } else { Err(SetupError::BadKey(self.variable)) }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.variable)
    }
}
