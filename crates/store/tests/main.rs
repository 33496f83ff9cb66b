//! The store's tests. `contract` runs against each store; the rest are about files.

mod caches;
mod contract;
mod faults;
mod inbox;
mod kit;
mod log;
mod text;
