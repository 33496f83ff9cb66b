//! The secret that lets a person in. It is in the data dir, which a sandbox hides.

use std::{
    fmt,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use basis_tasks_core::Digest;
use basis_tasks_runtime::store::FileStore;
use subtle::ConstantTimeEq;

/// 128 bits, twice.
const RANDOM_WORDS: usize = 2;
const HEX_DIGITS: usize = RANDOM_WORDS * 32;

/// It has no `Display`, and its `Debug` shows nothing, so that it cannot be logged by accident.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    fn random() -> io::Result<Self> {
        let mut words = [[0; 16]; RANDOM_WORDS];
        getrandom::fill(words.as_flattened_mut())?;
        Ok(Self(words.map(|word| format!("{:032x}", u128::from_le_bytes(word))).concat()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// In constant time.
    pub(crate) fn matches(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.as_bytes()).into()
    }

    /// What a browser keeps in place of the token.
    pub(crate) fn for_cookie(&self) -> Self {
        Self(Digest::of(format!("cookie {}", self.0)).as_str().to_owned())
    }

    /// Cookies ignore ports, so the servers of two data dirs on one host need two names.
    pub(crate) fn cookie_name(&self) -> String {
        format!("basis-tasks-{}", &Digest::of(format!("name {}", self.0)).as_str()[..8])
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Where a data dir keeps its [`Token`].
#[derive(Clone, Debug)]
pub struct TokenFile {
    data_dir: PathBuf,
}

impl TokenFile {
    pub fn of(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.to_owned() }
    }

    pub fn path(&self) -> PathBuf {
        self.data_dir.join("serve.token")
    }

    /// Fails on a file that others could have read, or that is no token of ours.
    pub fn read(&self) -> io::Result<Token> {
        let file = File::open(self.path())?;
        let is_private = file.metadata()?.permissions().mode() & 0o077 == 0;
        let mut bytes = Vec::new();
        file.take(2 * HEX_DIGITS as u64).read_to_end(&mut bytes)?;
        let digits = bytes.trim_ascii();
        let problem = match digits.len() {
            _ if !is_private => "others may read it",
            HEX_DIGITS if digits.iter().all(u8::is_ascii_hexdigit) => {
                return Ok(Token(String::from_utf8_lossy(digits).into_owned()));
            }
            _ => "it is damaged",
        };
        Err(io::Error::new(ErrorKind::InvalidData, format!("{problem}; --new-token replaces it")))
    }

    /// Two servers that start at once get the same token.
    pub fn read_or_create(&self) -> io::Result<Token> {
        if !fs::exists(self.path())?
            && let Err(failure) = self.draft()?.persist_noclobber(self.path())
            && failure.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(failure.error);
        }
        self.read()
    }

    /// Servers that run stop taking the old token, and its cookies.
    pub fn replace(&self) -> io::Result<Token> {
        self.draft()?.persist(self.path())?;
        File::open(&self.data_dir)?.sync_all()?;
        self.read()
    }

    /// A temporary file is its owner's alone from the start.
    fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        FileStore::new(&self.data_dir).prepare().map_err(io::Error::other)?;
        let mut file = tempfile::NamedTempFile::with_prefix_in(".serve.token", &self.data_dir)?;
        writeln!(file, "{}", Token::random()?.expose())?;
        file.as_file().sync_all()?;
        Ok(file)
    }
}
