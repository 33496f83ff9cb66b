//! What an agent tells of its spending, and of when its usage limit resets.

use std::time::Duration;

use agent_client_protocol::v1::schema::{PromptResponse, SessionUpdate, ToolCallStatus};
use basis_tasks_core::{OutsideAgent, Reading, Timestamp, Usage};
use jiff::{SignedDuration, ZonedDateTime, fmt::strtime, tz::TimeZone};
use tokio::time::Instant;

use crate::{failure::extension, presets::Preset};

/// An agent tells its cost just before it ends its turn, so a cancel then would only lose the answer.
const END_OF_TURN: Duration = Duration::from_secs(1);

/// Whether the agent tells what it costs. `None` if that shows only once it has answered.
pub fn reports_cost(agent: &OutsideAgent) -> Option<bool> {
    match Preset::of(agent)? {
        Preset::Claude | Preset::Opencode => Some(true),
        Preset::Codex | Preset::Gemini => Some(false),
        Preset::Goose => None,
    }
}

/// Whether the tokens that it reports for a turn are those of the last request alone.
pub fn counts_only_last_request(agent: &OutsideAgent) -> bool {
    matches!(Preset::of(agent), Some(Preset::Goose | Preset::Opencode))
}

#[derive(Default)]
pub(crate) struct Meter {
    /// The size of the agent's context. Each request to its model takes that many tokens.
    context: u64,
    /// The sum of the [`Reading::Estimate`] so far.
    estimated: u64,
    /// Set while the last update was a cost.
    cost_came_at: Option<Instant>,
    /// From claude's last word on its limit, if that was a refusal.
    resets_at: Option<Timestamp>,
}

impl Meter {
    pub fn update(&mut self, update: &SessionUpdate) -> Option<Reading> {
        let cost_came_at = self.cost_came_at.take();
        let status = match update {
            SessionUpdate::UsageUpdate(usage) => {
                self.context = usage.used;
                let limit = extension(usage.meta.as_ref(), "_claude/rateLimit");
                if limit.is_object() {
                    let second = limit["resetsAt"].as_i64().filter(|_| limit["status"] == "rejected");
                    self.resets_at =
                        second.and_then(|it| jiff::Timestamp::from_second(it).ok()).map(Into::into);
                }
                let cost = usage.cost.as_ref().filter(|it| it.currency.eq_ignore_ascii_case("USD"))?;
                self.cost_came_at = cost_came_at.or_else(|| Some(Instant::now()));
                return (cost.amount >= 0.0).then_some(Reading::Cost { total_cost: cost.amount });
            }
            SessionUpdate::ToolCall(call) => call.status,
            SessionUpdate::ToolCallUpdate(update) => update.fields.status?,
            _ => return None,
        };
        // Agents repeat the size while a reply streams. The end of a call is where one request gives way to the next.
        if !matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed) || self.context == 0 {
            return None;
        }
        let tokens = std::mem::take(&mut self.context);
        self.estimated = self.estimated.saturating_add(tokens);
        Some(Reading::Estimate { estimated_tokens: tokens })
    }

    pub fn expects_end_of_turn(&self) -> bool {
        self.cost_came_at.is_some_and(|time| time.elapsed() < END_OF_TURN)
    }

    /// The tokens of the whole prompt.
    pub fn total(&self, response: &PromptResponse, agent: &OutsideAgent) -> Option<Usage> {
        let usage = response.usage.as_ref()?;
        let has_only_last_request = counts_only_last_request(agent);
        let input_tokens = usage.total_tokens.saturating_sub(usage.output_tokens).max(usage.input_tokens);
        Some(Usage {
            input_tokens: input_tokens.saturating_add(if has_only_last_request { self.estimated } else { 0 }),
            output_tokens: usage.output_tokens,
            cache_read_tokens: usage.cached_read_tokens.unwrap_or(0),
            cache_write_tokens: usage.cached_write_tokens.unwrap_or(0),
            cost: None,
        })
    }

    /// When the usage limit that `error` speaks of resets. `None` for any other error.
    pub fn reset_time(&self, error: &str) -> Option<Timestamp> {
        let is_limit = ["limit", "quota", "usage"].iter().any(|word| error.to_lowercase().contains(word));
        is_limit.then(|| self.resets_at.or_else(|| Some(reset_in(error, &ZonedDateTime::now())?.into())))?
    }
}

/// Reads the wording of claude, codex and gemini. claude sends the time as a field too, but not if the
/// first request of a prompt is refused.
fn reset_in(error: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    let after = |words: &str| {
        let start = error.to_ascii_lowercase().find(words)? + words.len();
        Some(error[start..].lines().next()?.split(". ").next()?.trim_end_matches('.'))
    };
    if let Some(delay) = after("quota will reset after ") {
        return now.timestamp().checked_add(delay.parse::<SignedDuration>().ok()?).ok();
    }
    if let Some(time) = after("try again at ") {
        return end_of_minute(time, now);
    }
    let (time, rest) = after("resets ")?.split_once(" (")?;
    end_of_minute(time, &now.with_time_zone(TimeZone::get(rest.split_once(')')?.0).ok()?))
}

/// Reads `3pm`, `Dec 30, 1:05am` and `Dec 30th, 2026 1:05 AM`. They leave out the seconds.
fn end_of_minute(text: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    let text = text.to_ascii_lowercase().replace(',', "").replace(" am", "am").replace(" pm", "pm");
    let (date, clock) = text.rsplit_once(' ').unwrap_or(("", &text));
    let time =
        ["%I:%M%p", "%I%p"].iter().find_map(|form| strtime::parse(form, clock).ok()?.to_time().ok())?;
    let day = match date.split_whitespace().collect::<Vec<_>>()[..] {
        [] => now.date(),
        [month, day, ref year @ ..] => {
            let year = year.first().map_or_else(|| now.year().to_string(), |year| (*year).to_owned());
            let day = day.trim_end_matches(char::is_alphabetic);
            jiff::civil::Date::strptime("%b %d %Y", format!("{month} {day} {year}")).ok()?
        }
        _ => return None,
    };
    let at = |day: jiff::civil::Date| {
        let instant = now.time_zone().to_ambiguous_timestamp(day.to_datetime(time)).later().ok()?;
        instant.checked_add(SignedDuration::from_mins(1)).ok()
    };
    // A time of day that is long past is tomorrow's. One that has just passed tells of clocks that differ.
    let is_tomorrow =
        date.is_empty() && now.timestamp().duration_since(at(day)?) > SignedDuration::from_mins(10);
    at(if is_tomorrow { day.tomorrow().ok()? } else { day })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reset_time_is_read_from_each_agent_s_wording() {
        let now: ZonedDateTime = "2026-12-26T13:45:00+01:00[Europe/Berlin]".parse().unwrap();
        for (error, expected) in [
            ("You've hit your 5-hour limit · resets 2:42pm (UTC)", Some("2026-12-26T14:43:00Z")),
            ("You've hit your 5-hour limit · resets 3am (Asia/Tokyo)", Some("2026-12-26T18:01:00Z")),
            ("… · resets Dec 30, 12:02am (UTC)", Some("2026-12-30T00:03:00Z")),
            ("… · resets Jan 4, 2027, 1pm (Europe/Berlin)", Some("2027-01-04T12:01:00Z")),
            ("… purchase more credits or try again at 3:45 PM.", Some("2026-12-26T14:46:00Z")),
            ("You’ve hit your usage limit. Try again at 1:40 PM.", Some("2026-12-26T12:41:00Z")),
            ("… or try again at Dec 30th, 2026 1:05 AM.", Some("2026-12-30T00:06:00Z")),
            ("… Your quota will reset after 2h3m4s.", Some("2026-12-26T14:48:04Z")),
            ("… or try again later.", None),
            ("… · resets soon (Nowhere)", None),
            ("… Your quota will reset after 99999999999999999999h.", None),
        ] {
            assert_eq!(reset_in(error, &now), expected.map(|it| it.parse().unwrap()), "{error}");
        }
    }
}
