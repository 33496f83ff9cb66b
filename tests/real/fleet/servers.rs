//! Servers that are away, or speak TLS, and the store's own suite.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use basis_tasks_tests::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::rig::{Fleet, Worker};

#[test]
fn the_store_passes_its_suite() {
    let fleet = Fleet::start();
    let suite = fleet.client.command(binary().with_file_name("postgres-tests"));
    suite
        .env("POSTGRES_PORT", fleet.port("postgres"))
        .ok()
        .assert_has("a_reply_never_changes::in_postgres ... ok");
}

#[test]
fn a_server_that_is_away_is_an_error_for_a_verb_and_a_wait_for_a_worker() {
    let fleet = Fleet::start();
    fleet.script("stop", &[]);
    fleet
        .client
        .cli(&["list"])
        .fails(125)
        .assert_has("PostgreSQL at 127.0.0.1")
        .assert_has("cannot be reached");
    let worker = fleet.start_worker("ann", &[]);
    worker.process.until_prints("Waiting: the fleet's PostgreSQL");
    fleet.script("start", &["postgres"]);
    worker.process.until_prints("Waiting: the fleet's Temporal");

    // This is also what a crash between the commit and the wake leaves. Nothing below wakes the task.
    let spawn = fleet.client.cli(&["spawn", "hello", "--name", "early"]);
    spawn.fails(125).assert_has("Temporal at 127.0.0.1").assert_has("is recorded");
    fleet.script("start", &["temporal"]);
    fleet.client.task("early").until_state("done");
}

#[test]
fn both_connections_speak_tls_and_each_side_checks_the_other() {
    let fleet = Fleet::start();
    let (servers, trusted) = (&fleet.servers, authority());
    let identity = servers.write("postgres/identity.pem", identity_from(&trusted));
    fs::set_permissions(&identity, fs::Permissions::from_mode(0o600)).unwrap();
    let ca = servers.write("postgres/ca.pem", trusted.pem());
    servers.write("postgres/pg_hba.conf", "hostssl all all 127.0.0.1/32 trust clientcert=verify-ca\n");
    servers.write(
        "postgres/postgresql.auto.conf",
        "ssl=on\nssl_cert_file='identity.pem'\nssl_key_file='identity.pem'\nssl_ca_file='ca.pem'\n",
    );
    fleet.script("stop", &["postgres"]);
    fleet.script("start", &["postgres"]);
    let front = Path::new(env!("CARGO_MANIFEST_DIR")).join("real/fleet/tls_front.py");
    let front =
        servers.command("python3").arg(front).arg(&identity).arg(ca).arg(fleet.port("temporal")).start();
    front.until_prints("\n");

    let (machine, (certificate, key)) = (Machine::new(), certify("worker", &trusted));
    let database =
        |host| format!("postgres://fleet@{host}:{}/postgres?sslmode=verify-full", fleet.port("postgres"));
    let temporal = |host| format!("https://{host}:{}", front.printed().lines().next().unwrap());
    let as_saved_on_windows = format!("\u{feff}{}", trusted.pem().replace('\n', "\r\n"));
    for (name, pem) in
        [("ca", as_saved_on_windows), ("cert", certificate), ("key", key), ("other", authority().pem())]
    {
        machine.write(machine.home.join(format!("config/basis-tasks/{name}.pem")), pem);
    }
    machine.write_config(format!(
        "[fleet]\ndatabase = '{}'\ntemporal = '{}'\nca_file = 'ca.pem'\ncert_file = 'cert.pem'\nkey_file = 'key.pem'\n",
        database("127.0.0.1"),
        temporal("127.0.0.1")
    ));
    let spawn = || machine.cli(&["spawn", "--agent", "shell", "--wait", "echo sealed"]);
    let refusal = |key, value: &str| spawn().env(&format!("BASIS_TASKS_FLEET_{key}"), value).fails(125);

    fleet.client.cli(&["list"]).fails(125).assert_has("client certificate");
    refusal("CA_FILE", "other.pem").assert_has("PostgreSQL").assert_has("invalid peer certificate");
    refusal("DATABASE", &database("localhost")).assert_has("PostgreSQL").assert_has("not valid for name");
    refusal("TEMPORAL", &temporal("localhost")).assert_has("Temporal").assert_has("not valid for name");
    let worker = Worker::launch(&machine, &[]);
    worker.until_prints("Ready.");
    assert_eq!(spawn().ok(), "sealed");

    // `ca_file` adds to the system's authorities, for both servers.
    let usual = machine.write("usual.pem", trusted.pem());
    let beside = spawn().env("BASIS_TASKS_FLEET_CA_FILE", "other.pem").env("SSL_CERT_FILE", usual);
    assert_eq!(beside.ok(), "sealed");

    // A key turns TLS on, so it never reaches a server that has none.
    let with_key = |address: &str| {
        spawn().env("BASIS_TASKS_FLEET_API_KEY", "key").env("BASIS_TASKS_FLEET_TEMPORAL", address)
    };
    assert_eq!(with_key(temporal("127.0.0.1").trim_start_matches("https://")).ok(), "sealed");
    let plain = format!("127.0.0.1:{}", fleet.port("temporal"));
    with_key(&plain).fails(125).assert_has("Temporal");
    assert_eq!(with_key(&format!("http://{plain}")).ok(), "sealed");
}

#[test]
fn sslmode_prefer_encrypts_where_the_server_allows_it() {
    let fleet = Fleet::start();
    let identity = fleet.servers.write("postgres/identity.pem", identity_from(&authority()));
    fs::set_permissions(&identity, fs::Permissions::from_mode(0o600)).unwrap();
    let tls = "ssl=on\nssl_cert_file='identity.pem'\nssl_key_file='identity.pem'\n";
    fleet.servers.write("postgres/postgresql.auto.conf", tls);
    let admit = |kind: &str| {
        fleet.servers.write("postgres/pg_hba.conf", format!("{kind} all all 127.0.0.1/32 trust\n"));
        fleet.script("stop", &["postgres"]);
        fleet.script("start", &["postgres"]);
    };
    let list = |query: &str| {
        let url = format!("postgres://fleet@127.0.0.1:{}/postgres{query}", fleet.port("postgres"));
        fleet.client.cli(&["list"]).env("BASIS_TASKS_FLEET_DATABASE", url)
    };

    admit("hostssl");
    list("").ok();
    list("?sslmode=prefer").ok();
    list("?sslmode=disable").fails(125).assert_has("no encryption");
    list("?sslmode=require").fails(125).assert_has("invalid peer certificate");

    admit("hostnossl");
    list("?sslmode=prefer").ok();
}

#[test]
fn a_worker_is_not_ready_without_its_namespace() {
    let fleet = Fleet::start();
    let worker = fleet.client.cli(&["worker", "--metrics", "127.0.0.1:0"]);
    let worker = worker.env("BASIS_TASKS_FLEET_NAMESPACE", "typo").start();
    worker.until_prints("Namespace typo is not found");
    worker.printed().assert_lacks("Ready.");
}

/// A certificate and its key.
fn certify(name: &str, issuer: &CertifiedIssuer<'static, KeyPair>) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, issuer).unwrap();
    (certificate.pem(), key.serialize_pem())
}

/// Both in one text, for a server on loopback.
fn identity_from(issuer: &CertifiedIssuer<'static, KeyPair>) -> String {
    let (certificate, key) = certify("127.0.0.1", issuer);
    certificate + &key
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Test authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}
