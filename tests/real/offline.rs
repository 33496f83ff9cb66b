//! Keeps other makers' programs from reaching their makers.

use std::{env, process::Command, thread};

use basis_tasks_tests::binary;

const INSIDE: &str = "BASIS_TASKS_TEST_OFFLINE";
/// `ip link set lo up`, for machines without `ip`; then the program in the arguments.
const RAISE_LOOPBACK: &str = "import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack('16sH22x', b'lo', IFF_UP))
os.execv(sys.argv[1], sys.argv[1:])";

/// Runs the calling test again in a network namespace that has only loopback, and `test` there.
pub fn with_loopback_only(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let name = thread::current().name().expect("a test's thread has its name").to_owned();
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "python3", "-c", RAISE_LOOPBACK])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &name])
        .env(INSIDE, "1")
        .env("BASIS_TASKS_BIN", binary())
        .output()
        .expect("unshare, of util-linux, is installed");
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}{}", String::from_utf8_lossy(&output.stderr));
}
