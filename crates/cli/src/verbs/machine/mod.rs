//! Verbs for living on a machine.

mod completions;
mod doctor;
mod man;
pub mod service;

pub use service::warn_if_no_service;

use crate::{context::Context, exit::Exit};

#[derive(clap::Subcommand)]
pub enum Verb {
    Doctor(doctor::Args),
    Service(service::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Verb {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Doctor(args) => args.run(context),
            Self::Service(args) => args.run(context),
            Self::Completions(args) => args.run(context),
            Self::Man(args) => args.run(),
        }
    }
}
