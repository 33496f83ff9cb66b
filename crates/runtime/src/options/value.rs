//! Reading one setting's value, by the same rules from a flag, a variable or a file.

use std::path::PathBuf;

use basis_tasks_core::{At, Level, Network, OnCrash, Remedy, SandboxMode, Span};
use serde_json::Value as Json;

use super::keys::{normal, one_of};

/// A value that one word or phrase gives.
pub(crate) trait Scalar: Sized {
    /// Whether one text may hold several, with commas between.
    const SPLITS_AT_COMMAS: bool = false;

    fn read(text: &str) -> Result<Self, String>;

    /// What [`Scalar::read`] reads back.
    fn written(&self) -> Json;
}

/// What a key in a file holds: a scalar or a list of them.
pub(super) trait Value: Sized {
    fn from_json(json: &Json) -> Result<Self, String>;
    fn to_json(&self) -> Json;
}

impl<T: Scalar> Value for T {
    fn from_json(json: &Json) -> Result<Self, String> {
        match json {
            Json::String(text) => Self::read(text),
            Json::Number(_) | Json::Bool(_) => Self::read(&json.to_string()),
            _ => Err("this takes one value, not a list or a table".into()),
        }
    }

    fn to_json(&self) -> Json {
        self.written()
    }
}

impl<T: Scalar> Value for Vec<T> {
    fn from_json(json: &Json) -> Result<Self, String> {
        match json {
            Json::Array(items) => {
                let lists: Result<Vec<Self>, _> = items.iter().map(Self::from_json).collect();
                Ok(lists?.into_iter().flatten().collect())
            }
            Json::String(text) if T::SPLITS_AT_COMMAS => text.split(',').map(T::read).collect(),
            Json::Object(_) => Err("this takes a value or a list, not a table".into()),
            _ => Ok(vec![T::from_json(json)?]),
        }
    }

    fn to_json(&self) -> Json {
        self.iter().map(T::written).collect()
    }
}

impl Scalar for String {
    fn read(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn written(&self) -> Json {
        self.as_str().into()
    }
}

impl Scalar for PathBuf {
    fn read(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("the path is empty".into()) } else { Ok(text.into()) }
    }

    fn written(&self) -> Json {
        self.to_string_lossy().into()
    }
}

impl Scalar for u64 {
    fn read(text: &str) -> Result<Self, String> {
        count(text.trim())
            .ok_or_else(|| format!("{text:?} is not a count; write a whole number such as 20, 150k or 2M"))
    }

    fn written(&self) -> Json {
        (*self).into()
    }
}

/// Digits, or thousands or millions as they are printed: `12.3k`, `2M`.
fn count(text: &str) -> Option<u64> {
    let scaled = |suffix, zeros| Some((text.strip_suffix::<[char; 2]>(suffix)?, zeros));
    let Some((number, zeros)) = scaled(['k', 'K'], 3).or(scaled(['M', 'm'], 6)) else {
        return text.parse().ok();
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    (!whole.is_empty() && fraction.len() <= zeros)
        .then(|| format!("{whole}{fraction:0<zeros$}").parse().ok())?
}

impl Scalar for u32 {
    fn read(text: &str) -> Result<Self, String> {
        u64::read(text)?.try_into().map_err(|_| format!("{text} is too large; the most is {}", Self::MAX))
    }

    fn written(&self) -> Json {
        (*self).into()
    }
}

/// US dollars.
impl Scalar for f64 {
    fn read(text: &str) -> Result<Self, String> {
        let amount = text.trim().trim_start_matches('$').parse().ok();
        amount
            .filter(|amount: &Self| amount.is_finite() && *amount >= 0.0)
            .ok_or_else(|| format!("{text:?} is not an amount; write US dollars, such as 2.50"))
    }

    fn written(&self) -> Json {
        (*self).into()
    }
}

impl Scalar for Span {
    fn read(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: basis_tasks_core::BadSpan| error.to_string())
    }

    fn written(&self) -> Json {
        format!("{}ms", self.millis()).into()
    }
}

impl Scalar for At {
    fn read(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: basis_tasks_core::BadTime| error.to_string())
    }

    fn written(&self) -> Json {
        self.to_string().into()
    }
}

/// Reads one of a few words, in any letter case and with dashes or underscores.
macro_rules! words {
    ($type:ty, $what:literal, $($word:literal => $value:expr),+) => {
        impl Scalar for $type {
            const SPLITS_AT_COMMAS: bool = true;

            fn read(text: &str) -> Result<Self, String> {
                let mut words = [$(($word, $value)),+].into_iter();
                let found = words.find(|(word, _)| normal(word) == normal(text));
                found.map(|(_, value)| value).ok_or_else(|| one_of(text, $what, &[$($word),+]))
            }

            fn written(&self) -> Json {
                serde_json::json!(self)
            }
        }
    };
}

words!(Network, "a network mode", "on" => Network::On, "off" => Network::Off);
words!(bool, "a truth value", "true" => true, "false" => false);
words!(
    SandboxMode, "a sandbox mode",
    "off" => SandboxMode::Off, "workspace" => SandboxMode::Workspace, "read-only" => SandboxMode::ReadOnly
);
words!(
    Level, "a level",
    "none" => Level::None, "basic" => Level::Basic, "strict" => Level::Strict, "full" => Level::Full
);
words!(
    Remedy, "an action",
    "retry" => Remedy::Retry, "alternative" => Remedy::Alternative, "ask_user" => Remedy::AskUser,
    "abort" => Remedy::Abort
);
words!(
    OnCrash, "an action",
    "auto" => OnCrash::Auto, "ask_user" => OnCrash::AskUser, "restart" => OnCrash::Restart
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_they_are_printed() {
        let good =
            [("950", 950), ("150k", 150_000), ("12.3K", 12_300), (" 2M ", 2_000_000), ("4.1M", 4_100_000)];
        for (text, count) in good {
            assert_eq!(u64::read(text), Ok(count));
        }
        for text in ["", "k", ".k", "1.5", "1.0005k", "-2M", "2kk", "1.2.3M", "2G", "99999999999999M"] {
            assert!(u64::read(text).is_err(), "{text}");
        }
    }
}
