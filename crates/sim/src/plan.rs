//! A workflow drawn at random, in the oracle's own terms and as a file.

use basis_tasks_core::workflow::{Defined, StepFlags, WorkflowFile};

use crate::chance::Chance;

pub const GROUP: &str = "loop";

#[derive(Debug)]
pub struct Plan {
    pub steps: Vec<Planned>,
    /// How often the looping steps are repeated.
    pub rounds: u64,
}

#[derive(Debug)]
pub struct Planned {
    pub name: String,
    pub needs: Vec<String>,
    pub is_looping: bool,
    /// It runs for each line of its first need.
    pub is_for_each: bool,
    /// It runs only if its first need fails.
    pub is_rescue: bool,
    pub asks_before: bool,
    pub asks_after: bool,
}

impl Plan {
    pub fn draw(chance: &mut Chance) -> Self {
        let count = chance.number(2..=6);
        // Neighbours, so that no step lies between two of the group's.
        let first = chance.number(0..=count + 2);
        let name = |number| format!("s{number}");
        let step = |number| {
            let needs: Vec<_> = (0..number).filter(|_| chance.one_in(2)).map(name).collect();
            let kind = if needs.is_empty() { 5 } else { chance.index(6) };
            Planned {
                name: name(number),
                needs,
                is_looping: (first..first + 2).contains(&number),
                is_for_each: kind == 0,
                is_rescue: kind == 1,
                asks_before: chance.one_in(6),
                asks_after: chance.one_in(8),
            }
        };
        Self { steps: (0..count).map(step).collect(), rounds: chance.number(1..=2) }
    }

    pub fn step(&self, name: &str) -> Option<&Planned> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub fn defined(&self) -> Result<Defined, String> {
        let mut text = String::new();
        for Planned { name, needs, is_for_each, is_rescue, asks_before, asks_after, .. } in &self.steps {
            text += &format!("[steps.{name}]\nrun = 'work'\nneeds = {needs:?}\n");
            text += &format!("ask_before = {asks_before}\nask_after = {asks_after}\n");
            text.extend(is_for_each.then(|| format!("for_each = '{}'\n", needs[0])));
            text.extend(is_rescue.then(|| format!("when = 'steps.{}.failed'\n", needs[0])));
        }
        let looping: Vec<_> =
            self.steps.iter().filter(|step| step.is_looping).map(|step| &step.name).collect();
        if !looping.is_empty() {
            text += &format!("[groups.{GROUP}]\nsteps = {looping:?}\nrepeat = {}\n", self.rounds);
        }
        let flags = StepFlags { names: &[], check: &|_, _| Ok(()) };
        let file =
            WorkflowFile::parse(&text, &Default::default(), flags).map_err(|error| error.to_string())?;
        Ok(Defined { workflow: file.workflow.into(), inputs: file.inputs, defaults: Default::default() })
    }
}
