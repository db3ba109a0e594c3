//! Changes to the files while the server runs.

use std::os::unix::fs::symlink;

use support::{Server, wait_until};

use crate::client::{login, plain};
use crate::pki::{Authority, Identity};
use crate::site::{Site, TLS, VERIFIED, user};

fn shows(site: &Site, server: &Server, expected: &Identity) -> bool {
    let mut client = site.connect(server, None);
    assert_eq!(client.scrape(&[]), Some(200));
    client.session().peer_certificates().unwrap()[0] == expected.der()
}

#[test]
fn a_renewal_is_taken_up_once_both_halves_are_there() {
    let site = Site::new();
    let server = site.serve(TLS);
    let mut kept = site.connect(&server, None);
    assert_eq!(kept.scrape(&[]), Some(200));

    let renewed = site.authority.issue("localhost");
    site.replace("server.crt", &renewed.cert);
    wait_until("the mismatch is seen", || {
        assert!(shows(&site, &server, &site.identity));
        server.log().contains("is not the key of")
    });
    site.replace("keys/server.key", &renewed.key);
    wait_until("the new certificate is shown", || shows(&site, &server, &renewed));
    assert_eq!(kept.scrape(&[]), Some(200));
    assert_eq!(server.wait_for_log("reloaded").matches("cannot reload").count(), 1);
}

#[test]
fn a_swapped_link_is_followed_as_in_a_kubernetes_volume() {
    let site = Site::new();
    let renewed = site.authority.issue("localhost");
    let path = |name: &str| site.driver.folder().join(name);
    for (folder, identity) in [("old", &site.identity), ("new", &renewed)] {
        site.driver.write(&format!("{folder}/tls.crt"), &identity.cert);
        site.driver.write(&format!("{folder}/tls.key"), &identity.key);
        symlink(folder, path(&format!("{folder}.link"))).unwrap();
    }
    let server =
        site.serve("tls_server_config: {cert_file: old.link/tls.crt, key_file: old.link/tls.key}");
    assert!(shows(&site, &server, &site.identity));
    std::fs::rename(path("new.link"), path("old.link")).unwrap();
    wait_until("the new certificate is shown", || shows(&site, &server, &renewed));
}

#[test]
fn a_changed_password_ends_the_old_one_on_an_open_connection() {
    let site = Site::new();
    let server = site.serve(&user("ann", "old"));
    let mut client = plain(server.address);
    assert_eq!(client.scrape(&[&login("ann:old")]), Some(200));
    assert_eq!(client.scrape(&[&login("ann:new")]), Some(401));
    site.replace("web.yml", &user("ann", "new"));
    wait_until("the new one works", || client.scrape(&[&login("ann:new")]) == Some(200));
    assert_eq!(client.scrape(&[&login("ann:old")]), Some(401));
}

#[test]
fn a_broken_or_emptied_file_never_opens_access() {
    let site = Site::new();
    let (users, names) = (user("ann", "a"), "  client_allowed_sans: [a.test]\n");
    let server = site.serve(&format!("{users}{TLS}{VERIFIED}{names}"));
    let [named, unnamed] = ["a.test", "b.test"].map(|name| site.authority.issue(name));
    let right = login("ann:a");
    let holds_after = |complaint: &str| {
        wait_until(complaint, || {
            let has_been_seen = server.log().contains(complaint);
            assert_eq!(site.connect(&server, Some(&named)).scrape(&[&right]), Some(200));
            assert_eq!(site.connect(&server, Some(&named)).scrape(&[]), Some(401));
            assert_eq!(site.connect(&server, Some(&unnamed)).scrape(&[&right]), None);
            assert_eq!(plain(server.address).scrape(&[&right]), Some(400));
            has_been_seen
        });
    };
    for (text, complaint) in [
        ("basic_auth_users: [".to_owned(), "cannot reload"),
        (String::new(), "removing tls_server_config"),
        (format!("{TLS}{VERIFIED}{names}"), "removing basic_auth_users"),
        (format!("{users}{TLS}"), "removing the need for a client certificate"),
        (format!("{users}{TLS}  client_auth_type: RequireAnyClientCert"), "removing the check"),
        (format!("{users}{TLS}{VERIFIED}"), "removing client_allowed_sans"),
    ] {
        site.replace("web.yml", &text);
        holds_after(complaint);
    }
    std::fs::remove_file(site.driver.folder().join("web.yml")).unwrap();
    holds_after("No such file");

    site.replace("web.yml", &format!("{users}{TLS}{VERIFIED}  client_allowed_sans: [b.test]"));
    wait_until("a good file is taken up again", || {
        site.connect(&server, Some(&unnamed)).scrape(&[&right]) == Some(200)
    });
}

#[test]
fn an_open_connection_does_not_outlast_the_trust_in_it() {
    let site = Site::new();
    let server = site.serve("");
    let mut without_tls = plain(server.address);
    assert_eq!(without_tls.scrape(&[]), Some(200));
    site.replace("web.yml", &format!("{TLS}{VERIFIED}"));
    wait_until("plain HTTP ends", || without_tls.scrape(&[]) == Some(400));

    let mut client = site.connect(&server, Some(&site.authority.issue("a")));
    assert_eq!(client.scrape(&[]), Some(200));
    site.replace("ca.crt", &Authority::new().own.cert);
    wait_until("the old authority's client is refused", || client.scrape(&[]) == Some(403));
    client.wait_for_close();
}
