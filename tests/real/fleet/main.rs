//! The fleet, on PostgreSQL and Temporal's development server. `scripts/test --real` runs this.

mod failover;
mod files;
mod rig;
mod servers;
mod storm;
mod verbs;
