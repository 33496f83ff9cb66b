//! Turns that another agent takes for us.

mod report;

pub use report::*;
