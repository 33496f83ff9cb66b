//! One connection for the whole process, made again when it is lost. Its calls block, on any thread.

use std::{
    collections::{BTreeSet, HashMap},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use basis_tasks_store::{Error, Result};
use tokio::{runtime::Runtime, task::AbortHandle};
use tokio_postgres::{
    AsyncMessage, Client, Config, Row, Statement,
    config::{Host, SslMode},
    error::SqlState,
    types::ToSql,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{schema, subscriptions::Subscriptions};
use crate::{Settings, error::with_causes, tls};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// After this much silence the connection is given up for a new one.
const REPLY_LIMIT: Duration = Duration::from_secs(30);
/// How long a verb waits for a server that it has reached before, as through a restart.
const GRACE: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub enum Failure {
    /// The server is away, or cannot take this now. The statement may have been committed.
    Transient(String),
    Lasting(String),
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        // Connection, read-only standby, rollback, resources, shutdown, and the server's own system.
        const TRANSIENT: [&str; 6] = ["08", "25", "40", "53", "57", "58"];
        match error.as_db_error() {
            None => Self::Transient(with_causes(&error)),
            Some(error) if TRANSIENT.contains(&&error.code().code()[..2]) => {
                Self::Transient(error.message().into())
            }
            Some(error) => Self::Lasting(error.message().into()),
        }
    }
}

pub struct Database {
    config: Config,
    tls: MakeRustlsConnect,
    /// An agent has nothing better to do than to wait for the server.
    waits_for_ever: bool,
    pub subscriptions: Arc<Subscriptions>,
    link: Mutex<Link>,
    runtime: Option<Runtime>,
}

#[derive(Default)]
struct Link {
    session: Option<Arc<Session>>,
    has_connected: bool,
    /// The advisory locks that each new session must take again.
    tokens: BTreeSet<i64>,
}

struct Session {
    client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    driver: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Database {
    pub fn new(settings: &Settings, waits_for_ever: bool) -> crate::Result<Self> {
        let mut settings = settings.clone();
        let config = &mut settings.database;
        config.application_name("basis-tasks").keepalives_idle(Duration::from_secs(10));
        // Whoever names a certificate expects it to be used.
        let has_certificates = settings.authority.is_some() || settings.identity.is_some();
        if config.get_ssl_mode() == SslMode::Prefer && has_certificates {
            config.ssl_mode(SslMode::Require);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Ok(Self {
            tls: tls::connector(&settings)?,
            config: settings.database,
            waits_for_ever,
            subscriptions: Arc::default(),
            link: Mutex::default(),
            runtime: Some(runtime.map_err(crate::Error::cannot("start a thread"))?),
        })
    }

    /// `sql` must be safe to repeat: after a lost reply it is sent again.
    pub fn query(&self, sql: &'static str, params: Params) -> Result<Vec<Row>> {
        self.persist(|session| session.query(sql, params))
    }

    pub fn row(&self, sql: &'static str, params: Params) -> Result<Option<Row>> {
        Ok(self.query(sql, params)?.pop())
    }

    /// One try, on the connection as it is, for what may be lost.
    pub fn hint(&self, sql: &'static str, params: Params) {
        let session = self.link().session.clone();
        session.map(|session| session.query(sql, params));
    }

    pub fn listen(&self, channel: &str) -> Result<()> {
        self.persist(|session| wait(session.client.batch_execute(&format!("LISTEN {channel}"))))
    }

    /// Notifies every subscription at this interval, since a notification can be lost.
    pub fn poll_every(&self, interval: Duration) {
        let subscriptions = self.subscriptions.clone();
        self.spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                subscriptions.notify_all();
            }
        });
    }

    /// Shows that the bearer of `token` lives, until [`release`](Self::release) or the end of this process.
    pub fn hold(&self, token: i64) -> Result<()> {
        self.persist(|session| {
            self.link().tokens.insert(token);
            session.query("SELECT pg_advisory_lock_shared($1)", &[&token]).map(drop)
        })
    }

    pub fn release(&self, token: i64) {
        self.link().tokens.remove(&token);
        self.hint("SELECT pg_advisory_unlock_shared($1)", &[&token]);
    }

    /// Runs `work` on this database's thread, which has the I/O and timers that the caller may lack.
    pub fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (sender, receiver) = mpsc::channel();
        self.spawn(async move { drop(sender.send(work.await)) });
        receiver.recv().ok()
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.as_ref().map(|runtime| runtime.spawn(work));
    }

    fn persist<T>(&self, attempt: impl Fn(&Session) -> Result<T, Failure>) -> Result<T> {
        let mut first_failure = None;
        loop {
            let outcome = self.session().and_then(|session| {
                attempt(&session).inspect_err(|failure| {
                    if matches!(failure, Failure::Transient(_)) {
                        self.link().session.take_if(|current| Arc::ptr_eq(current, &session));
                    }
                })
            });
            let cause = match outcome {
                Ok(value) => return Ok(value),
                Err(Failure::Lasting(cause)) => return Err(self.error("refuses", &cause)),
                Err(Failure::Transient(cause)) => cause,
            };
            let since = *first_failure.get_or_insert_with(|| {
                tracing::warn!(cause, "the database is away");
                Instant::now()
            });
            if !self.waits_for_ever && (!self.link().has_connected || since.elapsed() > GRACE) {
                return Err(
                    self.error("cannot be reached", &format!("{cause}; see that it runs, then try again"))
                );
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }

    fn session(&self) -> Result<Arc<Session>, Failure> {
        let mut link = self.link();
        if let Some(session) = link.session.as_ref().filter(|session| !session.client.is_closed()) {
            return Ok(session.clone());
        }
        link.session = None;
        let locks = link.tokens.iter().map(|token| format!("SELECT pg_advisory_lock_shared({token});"));
        let listens = self.subscriptions.channels().into_iter().map(|channel| format!("LISTEN {channel};"));
        let opening = open(
            self.config.clone(),
            self.tls.clone(),
            self.subscriptions.clone(),
            locks.chain(listens).collect(),
        );
        let opened = self.run(async { tokio::time::timeout(CONNECT_LIMIT, opening).await.ok() });
        let session = Arc::new(opened.flatten().ok_or_else(silence)??);
        (link.session, link.has_connected) = (Some(session.clone()), true);
        Ok(session)
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn error(&self, what: &str, cause: &str) -> Error {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => self.config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        Error::Backend(format!("the fleet's PostgreSQL at {host}:{port} {what}: {cause}"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // The last owner may be async code, which must not block.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn open(
    mut config: Config,
    tls: MakeRustlsConnect,
    subscriptions: Arc<Subscriptions>,
    restore: String,
) -> Result<Session, Failure> {
    let (client, mut connection) = match config.connect(tls.clone()).await {
        // As in libpq, `prefer` goes without TLS if the handshake fails or `pg_hba.conf` refuses it.
        Err(error)
            if config.get_ssl_mode() == SslMode::Prefer
                && error.code().is_none_or(|code| *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
        {
            config.ssl_mode(SslMode::Disable).connect(tls).await.map_err(|_| error)?
        }
        connected => connected?,
    };
    let driver = tokio::spawn(async move {
        while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message
                && notification.payload() != subscriptions.name
            {
                subscriptions.notify(notification.channel());
            }
        }
    });
    let mut session = Session { client, statements: Mutex::default(), driver: driver.abort_handle() };
    // Whatever the server's defaults: a commit is durable, a lock on a row shows its latest version,
    // and a machine that loses power does not seem alive for hours.
    let terms = "SET default_transaction_isolation = 'read committed';
        SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
        SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';";
    session.client.batch_execute(&format!("{terms}{restore}")).await?;
    schema::migrate(&mut session.client).await?;
    Ok(session)
}

impl Session {
    fn query(&self, sql: &'static str, params: Params) -> Result<Vec<Row>, Failure> {
        let statements = || self.statements.lock().unwrap_or_else(PoisonError::into_inner);
        let known = statements().get(sql).cloned();
        let statement = known.map_or_else(|| wait(self.client.prepare(sql)), Ok)?;
        statements().entry(sql).or_insert_with(|| statement.clone());
        wait(self.client.query(&statement, params))
    }
}

/// A client's futures only talk to the connection's task, so they need no runtime. The agent calls this
/// from inside its own, where tokio's `block_on` would panic.
fn wait<T>(reply: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Failure> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut reply, give_up) = (pin!(reply), Instant::now() + REPLY_LIMIT);
    loop {
        if let Poll::Ready(outcome) = reply.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(outcome?);
        }
        thread::park_timeout(give_up.checked_duration_since(Instant::now()).ok_or_else(silence)?);
    }
}

fn silence() -> Failure {
    Failure::Transient("it does not answer".to_owned())
}
