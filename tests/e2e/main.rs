//! End-to-end tests of the binary: a module for each verb or topic, in one program so that it links once.

mod context;
mod host;
mod network;
mod providers;
mod recovery;
mod supervision;
