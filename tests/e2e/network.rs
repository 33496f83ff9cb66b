//! TLS and proxies.

use basis_tasks_tests::*;

fn machine_with_tls() -> Machine {
    let mut machine = Machine::new();
    machine.model = Model::start_tls();
    machine.model.script([Reply::shell("echo $((6*7))"), Reply::text("over TLS")]);
    machine.set_env("BASIS_TASKS_BASE_URL", machine.model.url());
    machine
}

fn trust(machine: &mut Machine) {
    let authority = machine.write("authority.pem", machine.model.authority());
    machine.set_env("SSL_CERT_FILE", authority);
}

#[test]
fn a_turn_with_calls_passes_over_tls() {
    let mut machine = machine_with_tls();
    trust(&mut machine);

    assert_eq!(machine.spawn("hello").wait(), "over TLS");
    assert!(machine.model.last_request().results()[0].starts_with("42"));
}

#[test]
fn a_turn_with_calls_passes_through_a_connect_proxy() {
    let mut machine = machine_with_tls();
    trust(&mut machine);
    let proxy = Proxy::to(&machine.model);
    machine.set_env("HTTPS_PROXY", proxy.url());
    machine.set_env("BASIS_TASKS_BASE_URL", "https://model.test");

    assert_eq!(machine.spawn("hello").wait(), "over TLS");
    assert_eq!(proxy.tunnels(), ["model.test:443"]);
}

#[test]
fn an_untrusted_certificate_blocks_with_its_cause() {
    let machine = machine_with_tls();

    let complaint = machine.spawn("hello").verb("wait").fails(3);

    assert!(complaint.contains("certificate") && complaint.contains("SSL_CERT_FILE"), "{complaint}");
    assert_eq!(machine.model.request_count(), 0);
}
