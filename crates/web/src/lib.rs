//! The web page and HTTP API of basis-tasks.
