//! The `healthcheck` command.

use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};
use support::{Driver, Finished, json, wait_until};

use crate::site::{Site, TLS, VERIFIED, one_gpu, user};

fn healthcheck(driver: &Driver, address: SocketAddr, flags: &[&str]) -> Finished {
    let mut command = driver.command();
    command.env("CUDA_EXPORTER_WEB_LISTEN_ADDRESS", address.to_string());
    command.env("CUDA_EXPORTER_WEB_CONFIG_FILE", "never read");
    command.arg("healthcheck").args(if flags.is_empty() { &["--timeout=60s"] } else { flags });
    Finished::run(&mut command)
}

#[test]
fn it_needs_only_the_address_whatever_guards_the_server() {
    let site = Site::new();
    let users = user("ann", "a");
    for config in [
        String::new(),
        format!("{users}{TLS}"),
        format!("{users}{TLS}{VERIFIED}"),
        format!("{TLS}{VERIFIED}  max_version: TLS12"),
    ] {
        let server = site.serve(&config);
        assert_eq!(healthcheck(&site.driver, server.address, &[]).success(), "healthy\n");
    }
}

#[test]
fn ready_is_asked_only_on_request() {
    const READY: &[&str] = &["--ready", "--timeout=60s"];
    let driver = Driver::new(json!({"gpus": [{}], "faults": [{"call": "nvmlInit", "hang": true}]}));
    let server = driver.serve(&["--poll.timeout=1h"]);
    healthcheck(&driver, server.address, &[]).success();
    healthcheck(&driver, server.address, READY).assert_fails(1, &["/-/ready", "503"]);

    let site = Site::new();
    let server = site.serve(&format!("{}{TLS}", user("ann", "a")));
    wait_until("it is ready", || healthcheck(&driver, server.address, READY).stdout == "ready\n");
    let server = site.serve(&format!("{TLS}{VERIFIED}"));
    healthcheck(&driver, server.address, READY).assert_fails(1, &["client certificate"]);
}

#[test]
fn an_absent_or_frozen_server_fails() {
    let driver = one_gpu();
    // Bound, so that no other test takes the port, but not listening.
    let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = closed.local_addr().unwrap().as_socket().unwrap();
    healthcheck(&driver, address, &[]).assert_fails(1, &["refused", "--web.listen-address"]);

    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let result = healthcheck(&driver, frozen.local_addr().unwrap(), &["--timeout=200ms"]);
    result.assert_fails(1, &["no answer within 200ms"]);

    driver.run(&["healthcheck"]).assert_fails(2, &["give the real port"]);
}
