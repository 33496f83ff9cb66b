//! The web page and HTTP API of `basis-tasks serve`: one more client of [`basis_tasks_runtime::Tasks`].

mod api;
mod app;
mod assets;
mod auth;
mod error;
mod events;
mod pages;
mod server;
mod token;

pub(crate) use app::App;
pub use auth::HostName;
pub(crate) use error::ApiError;
pub use server::Server;
pub use token::{Token, TokenFile};
