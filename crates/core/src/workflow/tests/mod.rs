mod file;
mod flow;

use serde_json::Value;

use crate::workflow::{Inputs, StepFlags, WorkflowError, WorkflowFile};

fn parse(text: &str, given: &[(&str, &str)]) -> Result<WorkflowFile, WorkflowError> {
    let check = |name: &str, value: &Value| match (name, value) {
        ("step_budget", Value::String(_)) => Err("not a number".to_owned()),
        _ => Ok(()),
    };
    let names = ["agent", "model", "check", "step_budget", "ask_before"];
    let given: Inputs = given.iter().map(|(name, value)| ((*name).to_owned(), (*value).into())).collect();
    WorkflowFile::parse(text, &given, StepFlags { names: &names, check: &check })
}
