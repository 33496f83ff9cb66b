//! What viewers see of an outside agent.

use std::collections::BTreeMap;

use basis_tasks_core::{CallEnd, CallId, OUTCOME_UNKNOWN, OutsideCall, Report, Seq, Timestamp, Usage};

use super::{Call, What};

/// The calls that have begun and not ended, since the report of an end has only the call's number.
#[derive(Debug, Default)]
pub(super) struct OutsideCalls(BTreeMap<CallId, (Call, Timestamp)>);

impl OutsideCalls {
    pub fn hear(&mut self, folder: Seq, report: &Report, time: Timestamp) -> Option<What> {
        match report {
            Report::Said(text) => Some(What::Reply { text: text.clone(), usage: Usage::default() }),
            Report::Called(call) => Some(What::CallStarted { call: self.begin(folder, call, time) }),
            Report::Asked(call) => {
                self.begin(folder, call, time);
                None
            }
            Report::Allowed { call } => {
                self.0.get_mut(&CallId::outside(folder, *call))?.1 = time;
                None
            }
            Report::Returned { call, outcome, text } => {
                let begun = self.0.remove(&CallId::outside(folder, *call))?;
                Some(end(begun, *outcome == CallEnd::Done, text, time))
            }
            Report::Planned(steps) => Some(What::Plan { steps: steps.clone() }),
            Report::Opened { .. } | Report::Used(_) | Report::Ended(_) => None,
        }
    }

    /// The agent has gone, and will tell no more.
    pub fn abandon(&mut self, time: Timestamp) -> Vec<What> {
        std::mem::take(&mut self.0)
            .into_values()
            .map(|begun| end(begun, false, OUTCOME_UNKNOWN, time))
            .collect()
    }

    fn begin(&mut self, folder: Seq, call: &OutsideCall, time: Timestamp) -> Call {
        let call = Call {
            id: CallId::outside(folder, call.number),
            tool: call.tool.clone(),
            args: call.shown_arguments(),
        };
        self.0.insert(call.id, (call.clone(), time));
        call
    }
}

fn end((call, began): (Call, Timestamp), success: bool, output: &str, time: Timestamp) -> What {
    What::Call { call, success, duration_ms: time.since(began), output: output.to_owned(), ending: None }
}
