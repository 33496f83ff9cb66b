//! Where tasks are kept: the log, the mail that waits for it, the replies, and the lock.
//!
//! [`Store`] and [`Journal`] are what the runtime sees. [`FileStore`] is the real one, and reaches the
//! file system only through [`Disk`]. [`MemoryStore`] serves tests.

mod api;
mod disk;
mod dropped;
mod error;
mod files;
mod log;
mod lookup;
mod memory;
mod real_disk;
mod replay;
mod subscription;
mod text;

pub use api::*;
pub use disk::*;
pub use error::{Error, Flaw, Result};
pub use files::{FileStore, write_atomically};
pub use memory::MemoryStore;
pub use real_disk::{RealDisk, RealFile};
pub use subscription::{Notifier, Subscription};
pub use text::{Decoded, TextError, decode_text, read_text, read_text_file};

#[doc(hidden)]
#[deprecated = "use `Subscription`"]
pub type Bell = Subscription;
#[doc(hidden)]
#[deprecated = "use `Notifier`"]
pub type Rope = Notifier;

/// What other crates share with the stores here.
#[doc(hidden)]
pub mod parts {
    pub use crate::{
        files::ChangedTasks,
        log::{decode, encode, verify},
        lookup::by_prefix,
        replay::replay,
    };
}
