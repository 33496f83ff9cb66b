//! What reaches a task from outside: messages, and what people tell it to do.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Block, CallId, Digest, Event, Hold, MessageId, Settings, State, Timestamp, is_default};

/// The longest prompt or message.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mail {
    /// If `keyed`, the sender chose the id and a repeat is a no-op. If not, a taken id gets a number.
    Message {
        #[serde(rename = "letter")]
        message: UserMessage,
        keyed: bool,
    },
    /// A dropped file that is no message.
    Rejected {
        id: MessageId,
        reason: String,
    },
    Control(Control),
}

/// The prompt, or a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserMessage {
    pub id: MessageId,
    pub text: Arc<str>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steer: bool,
    /// The encoding that was guessed for a dropped file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoding: Option<String>,
    /// How many reply files it has had. More than none only after going back in time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_replies: u32,
    /// Format 1 ignores it, so the log is upgraded before such a message is staged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Hold,
}

impl UserMessage {
    pub fn new(id: MessageId, text: impl Into<Arc<str>>) -> Self {
        Self {
            id,
            text: text.into(),
            steer: false,
            encoding: None,
            earlier_replies: 0,
            hold: Hold::default(),
        }
    }
}

/// A request that [`decide`](crate::decide) grants or refuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Pause {
        now: bool,
    },
    /// Only format 1 staged it with settings.
    Resume(Resume),
    /// A resume that changes the settings, as they are when the control is taken.
    Amend {
        resume: Resume,
        change: crate::SettingsChange,
    },
    Cancel,
    /// Makes older releases refuse the task, ahead of mail that they would misread.
    Upgrade,
    Withdraw(MessageId),
    Approve(CallId),
    /// Also allows the same command or path for the rest of the task.
    ApproveAlways(CallId),
    Deny {
        call: CallId,
        reason: String,
    },
    Answer {
        call: CallId,
        text: String,
    },
    /// From the supervisor, for a crash loop.
    Block(Block),
    FromParent(crate::children::Order),
    FromChild(Box<crate::children::ChildUpdate>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    /// Whether a person typed `resume`. Only that runs a command of unknown outcome again.
    pub explicit: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Option<Box<Settings>>,
    #[serde(skip_serializing_if = "is_default")]
    pub env_refreshed: bool,
    /// All else takes effect at once, and the task and its children stay paused until this time.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Timestamp>,
    /// A new time for a prompt that is still held.
    #[serde(skip_serializing_if = "is_default")]
    pub start_at: Option<Timestamp>,
}

/// The event for a piece of mail. `taken` gives the digest of the text that holds an id, if one does.
pub fn admit<E>(
    state: &State,
    mail: Mail,
    mut taken: impl FnMut(&MessageId) -> Result<Option<Digest>, E>,
) -> Result<Event, E> {
    let (wanted, content) = match mail {
        Mail::Control(control) => {
            let refused = |refusal: crate::Refusal| Event::Refused { reason: refusal.to_string() };
            return Ok(crate::decide(state, control).unwrap_or_else(refused));
        }
        Mail::Rejected { id, reason } => (id, Err(reason)),
        Mail::Message { message, .. } if state.flow().is_some() => {
            (message.id, Err(crate::workflow::TAKES_NO_MESSAGES.to_owned()))
        }
        Mail::Message { message, .. } if state.is_batch() => {
            (message.id, Err(crate::children::BATCH_TAKES_NO_MESSAGES.to_owned()))
        }
        Mail::Message { message, keyed } => match if keyed { taken(&message.id)? } else { None } {
            Some(text) if text == Digest::of(&*message.text) => {
                return Ok(Event::Repeated { id: message.id });
            }
            Some(_) => {
                let reason = format!("the id {} was used for another text; choose a new id", message.id);
                (message.id, Err(reason))
            }
            None if state.lifecycle.queue.is_full() => (message.id, Err(crate::Queue::FULL.to_owned())),
            None => (message.id.clone(), Ok(message)),
        },
    };
    let id = free_id(&wanted, |id| Ok(id.is_prompt() || taken(id)?.is_some()))?;
    Ok(match content {
        Ok(message) => Event::Received(Arc::new(UserMessage { id, ..message })),
        Err(reason) => Event::Rejected { id, reason },
    })
}

/// `wanted`, or the next of `wanted-2`, `wanted-3`, …
///
/// A name may be dropped a million times, so after the first few this doubles and then bisects.
pub fn free_id<E>(
    wanted: &MessageId,
    mut is_taken: impl FnMut(&MessageId) -> Result<bool, E>,
) -> Result<MessageId, E> {
    if !is_taken(wanted)? {
        return Ok(wanted.clone());
    }
    let (mut taken, mut free) = (1_u64, 2_u64);
    while is_taken(&wanted.numbered(free))? {
        (taken, free) = (free, if free < 8 { free + 1 } else { free.wrapping_mul(2) | 1 });
    }
    while free > taken && free - taken > 1 {
        let middle = taken + (free - taken) / 2;
        *(if is_taken(&wanted.numbered(middle))? { &mut taken } else { &mut free }) = middle;
    }
    Ok(wanted.numbered(free))
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, convert::Infallible};

    use super::*;

    #[test]
    fn a_name_used_again_and_again_counts_up_with_few_lookups() {
        let (name, mut taken) = (MessageId::from_stem("daily"), BTreeSet::new());
        for number in 1..=5000 {
            let mut lookups = 0;
            let Ok(id) = free_id(&name, |id| {
                lookups += 1;
                Ok::<_, Infallible>(taken.contains(id))
            });

            assert_eq!(id, if number == 1 { name.clone() } else { name.numbered(number) });
            assert!(lookups <= 32);
            taken.insert(id);
        }
    }
}
