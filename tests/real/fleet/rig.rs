//! A fleet on loopback. Each worker is a machine of its own, with its own home, key and data dir.

use std::path::{Path, PathBuf};

use basis_tasks_tests::*;

pub struct Fleet {
    /// It has the scripted model, but no key and no worker.
    pub client: Machine,
    /// Holds the servers' files.
    pub servers: Machine,
    settings: Vec<(String, String)>,
}

pub struct Worker {
    pub process: Running,
    pub machine: Machine,
}

impl Fleet {
    pub fn start() -> Self {
        let mut fleet = Self { client: Machine::new(), servers: Machine::new(), settings: Vec::new() };
        fleet.script("start", &[]);
        let pair = |line: &str| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
        fleet.settings = fleet.script("env", &[]).lines().filter_map(pair).collect();
        // For quick failovers.
        fleet.settings.push(("BASIS_TASKS_FLEET_HEARTBEAT".into(), "2s".into()));
        fleet.settings.iter().for_each(|(name, value)| fleet.client.set_env(name, value));
        fleet.client.unset_env("BASIS_TASKS_API_KEY");
        fleet
    }

    /// `scripts/fleet-servers VERB`, for the servers that are named, or both.
    pub fn script(&self, verb: &str, server: &[&str]) -> String {
        self.servers_script(verb).args(server).ok()
    }

    fn servers_script(&self, verb: &str) -> Invocation {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/fleet-servers");
        self.servers.command(script).env("BASIS_TASKS_REAL_DIR", real_dir()).arg(verb).arg(&self.servers.work)
    }

    pub fn worker(&self, name: &str, flags: &[&str]) -> Worker {
        let worker = self.start_worker(name, flags);
        worker.process.until_prints("Ready.");
        worker
    }

    /// Its commands find `name` in `$WORKER`, and its key is `sk-key-of-the-worker-NAME`.
    pub fn start_worker(&self, name: &str, flags: &[&str]) -> Worker {
        let mut machine = Machine::without_provider();
        self.settings.iter().for_each(|(name, value)| machine.set_env(name, value));
        machine.set_env("WORKER", name);
        machine.set_env("BASIS_TASKS_API_KEY", format!("sk-key-of-the-worker-{name}"));
        Worker { process: Worker::launch(&machine, flags), machine }
    }

    /// For the client, and for workers that start from now on.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.client.set_env(name, value);
        self.settings.push((name.into(), value.into()));
    }

    /// `temporal workflow ARGS`, for the workflow of the only task.
    pub fn workflow(&self, args: &[&str]) -> Invocation {
        let id = self.sql("SELECT 'basis-tasks/' || id || '/' || birth FROM basis_tasks.tasks");
        let address = format!("127.0.0.1:{}", self.port("temporal"));
        let command = self.servers.command(real_dir().join("temporal/bin/temporal")).arg("workflow");
        command.args(args).args(&["--address", &address, "--workflow-id", &id])
    }

    pub fn port(&self, server: &str) -> String {
        self.servers.read(format!("{server}.port")).trim().to_owned()
    }

    pub fn sql(&self, query: &str) -> String {
        self.psql(query).ok()
    }

    fn psql(&self, query: &str) -> Invocation {
        let url = format!("postgres://fleet@127.0.0.1:{}/postgres", self.port("postgres"));
        self.servers.command(real_dir().join("postgresql/bin/psql")).args(&["-XAtc", query, &url])
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let query =
                "SELECT id, host, round, attempt, wakes, woken, owner, left(line, 200) FROM basis_tasks.tasks
                         JOIN basis_tasks.records ON task = id AND seq = last_seq
                         ORDER BY line LIKE '%run_ended%', id LIMIT 12";
            eprintln!("--- tasks and their last records\n{}", self.psql(query).run().both());
        }
        self.servers_script("stop").run();
    }
}

impl Worker {
    pub fn host(&self) -> String {
        self.machine.read(self.machine.data.join("fleet/host")).split(' ').next().unwrap().to_owned()
    }

    pub fn launch(machine: &Machine, flags: &[&str]) -> Running {
        machine.cli(&["worker", "--metrics", "127.0.0.1:0"]).args(flags).start()
    }
}

pub fn real_dir() -> PathBuf {
    std::env::var_os("BASIS_TASKS_REAL_DIR").expect("run this with `scripts/test --real`").into()
}
