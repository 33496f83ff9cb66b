//! Crashes basis-tasks in every way that a seed suggests, and checks that it kept its promises.
//!
//! The loop, reducer, log codec, intake and recovery are the real ones. They run as coroutines on a
//! simulated machine, which may switch between them, kill them or lose power at each system call.
//!
//! To add a feature:
//!
//! | What | Where |
//! |---|---|
//! | a setting to draw | `scenario.rs` |
//! | something that a person or program does | `USER_ACTIONS` in `actors/mod.rs` |
//! | an effect | `perform` in `actors/handler.rs` |
//! | a call that the model makes | `call` in `actors/model.rs` |
//! | a fact about what really happened | `ledger.rs` |
//! | a check | `CHECKS` in `oracle/mod.rs` |
//! | a situation that must be reached | `REQUIRED` in `tally.rs` |

mod actors;
mod chance;
mod disk;
mod executor;
mod ledger;
mod machine;
mod oracle;
mod process;
mod scenario;
mod tally;

use std::fmt;

use executor::Executor;
use machine::{Machine, Role};
pub use tally::Tally;

/// Runs seeds, one after another.
#[derive(Default)]
pub struct Simulator {
    executor: Executor,
}

/// What one seed led to.
#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub seed: u64,
    /// The first promise that was broken, and how.
    pub failure: Option<String>,
    pub tally: Tally,
    /// A hash of every step and every byte written.
    pub fingerprint: u64,
    /// Each step in words, if that was asked for.
    pub trace: Vec<String>,
}

impl Simulator {
    pub fn run(&mut self, seed: u64) -> Run {
        self.play(Machine::new(seed, false), seed)
    }

    /// The same run, with its trace.
    pub fn run_traced(&mut self, seed: u64) -> Run {
        self.play(Machine::new(seed, true), seed)
    }

    fn play(&mut self, mut machine: Machine, seed: u64) -> Run {
        machine.start(Role::Driver, |driver| {
            actors::run_with_faults(driver)?;
            actors::run_to_rest(driver)?;
            oracle::judge(driver)
        });
        self.executor.run(machine).into_run(seed)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.seed;
        match &self.failure {
            Some(failure) => write!(f, "seed {seed}: {failure}\n  replay: scripts/simulate --replay {seed}"),
            None => write!(f, "seed {seed}: every promise was kept"),
        }
    }
}
