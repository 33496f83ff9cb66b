//! End-to-end tests of the binary: a module for each verb or topic, in one program so that it links once.

mod attach;
mod attach_terminal;
mod context;
mod damage;
mod history;
mod host;
mod inbox;
mod library;
mod logs;
mod machine;
mod mcp;
mod network;
mod outside;
mod providers;
mod recovery;
mod storage;
mod supervision;
mod top;
