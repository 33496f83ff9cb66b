//! The saved environment: `NAME=value` and a zero byte for each variable, as `env -0` prints it.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use super::Folder;
use crate::{Disk, Env, Result, error::IoResult};

pub const FILE: &str = "env";

pub fn encode(env: &Env) -> Vec<u8> {
    env.iter()
        .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"])
        .flatten()
        .copied()
        .collect()
}

pub fn read(folder: &Folder<impl Disk>) -> Result<Env> {
    let path = folder.join(FILE);
    let bytes = folder.data.read(&path).doing("read", &path)?;
    let variables = bytes.split(|byte| *byte == 0).filter_map(|entry| {
        // A name may start with `=`.
        let split = 1 + memchr::memchr(b'=', entry.get(1..)?)?;
        Some((OsStr::from_bytes(&entry[..split]).into(), OsStr::from_bytes(&entry[split + 1..]).into()))
    });
    Ok(variables.collect())
}
