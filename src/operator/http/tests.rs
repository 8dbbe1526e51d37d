//! Both endpoints, over loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::{Value, json};

use super::review::Reviewer;
use super::server::{self, Endpoint, MAX_CONNECTIONS, MAX_HEAD_BYTES};
use super::tls::{self, Certificate};
use super::{CertificateFiles, Metrics, Probe, Probes};

fn start(certificate: Option<Certificate>, endpoint: impl Endpoint) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let tls = certificate.map(|certificate| server::Tls {
        certificate,
        policy: tokio::sync::watch::channel(Some(Default::default())).1,
    });
    server::spawn("test", listener, tls, endpoint).unwrap();
    address
}

fn start_probes() -> SocketAddr {
    let health = Arc::new(|probe: Probe| match probe {
        Probe::Live => Ok(()),
        Probe::Ready => Err("still listing".to_owned()),
    });
    start(None, Probes { health })
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream
}

fn connect_securely(address: SocketAddr, files: &CertificateFiles) -> impl Read + Write {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(&files.certificate).unwrap())
        .unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from("localhost").unwrap();
    let session = rustls::ClientConnection::new(Arc::new(config), name).unwrap();
    rustls::StreamOwned::new(session, connect(address))
}

/// Whatever arrives before the server closes or resets the connection.
fn exchange(mut stream: impl Read + Write, request: &str, headers: &str) -> String {
    let head = format!("{request} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n");
    let mut reply = Vec::new();
    stream.write_all(head.as_bytes()).ok();
    stream.read_to_end(&mut reply).ok();
    String::from_utf8(reply).unwrap()
}

fn status(reply: &str) -> &str {
    reply.split(' ').nth(1).unwrap_or_default()
}

/// An API server that knows the tokens `reader` and `bystander`, and counts its reviews.
fn start_api_server(reviews: Arc<AtomicUsize>) -> kube::Config {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let mut line = String::new();
            while stream.read_line(&mut line).unwrap() > "\r\n".len() {
                line.clear();
            }
            let mut bodies =
                serde_json::Deserializer::from_reader(&mut stream).into_iter::<Value>();
            let mut review = bodies.next().unwrap().unwrap();
            reviews.fetch_add(1, Ordering::SeqCst);
            let spec = review["spec"].clone();
            review["status"] = match spec["token"].as_str() {
                Some(name @ ("reader" | "bystander")) => {
                    json!({"authenticated": true, "user": {"username": name}})
                }
                Some(_) => json!({"user": {}}),
                None => {
                    let wanted = json!({
                        "user": "reader",
                        "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
                    });
                    json!({"allowed": spec == wanted})
                }
            };
            let body = review.to_string();
            let reply = format!(
                "HTTP/1.1 201 Created\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.get_mut().write_all(reply.as_bytes()).unwrap();
        }
    });
    kube::Config::new(url.parse().unwrap())
}

#[test]
fn each_probe_reports_its_own_health() {
    let address = start_probes();
    let ask = |request: &str| exchange(connect(address), request, "");
    assert_eq!(status(&ask("GET /healthz")), "200");
    let unready = ask("GET /readyz?verbose");
    assert_eq!(status(&unready), "503");
    assert!(unready.ends_with("still listing\n"), "{unready}");
    assert_eq!(status(&ask("GET /metrics")), "404");
    assert_eq!(status(&ask("POST /healthz")), "405");
}

#[test]
fn idle_connections_are_evicted_and_do_not_lock_out_a_probe() {
    let address = start_probes();
    let mut idle: Vec<_> = (0..2 * MAX_CONNECTIONS).map(|_| connect(address)).collect();
    assert_eq!(
        status(&exchange(connect(address), "GET /healthz", "")),
        "200"
    );
    assert_eq!(exchange(idle.remove(0), "GET /healthz", ""), "");
}

#[test]
fn an_oversized_request_is_cut_off() {
    let padding = format!("Padding: {}\r\n", "x".repeat(MAX_HEAD_BYTES));
    let reply = exchange(connect(start_probes()), "GET /healthz", &padding);
    assert!(matches!(status(&reply), "431" | ""), "{reply}");
}

#[test]
fn secure_metrics_take_a_token_with_the_right_and_verdicts_are_cached() {
    let directory = tempfile::tempdir().unwrap();
    let files = tls::tests::issue(directory.path());
    let reviews = Arc::new(AtomicUsize::new(0));
    let metrics = Metrics {
        render: Arc::new(|| "up 1\n".to_owned()),
        reviewer: Some(Reviewer::new(start_api_server(Arc::clone(&reviews)))),
    };
    let address = start(Some(Certificate::load(files.clone()).unwrap()), metrics);
    let scrape =
        |headers: &str| exchange(connect_securely(address, &files), "GET /metrics", headers);

    assert_eq!(status(&scrape("")), "401");
    assert_eq!(status(&scrape("Authorization: Basic reader\r\n")), "401");
    assert_eq!(reviews.load(Ordering::SeqCst), 0);
    assert_eq!(status(&scrape("Authorization: Bearer unknown\r\n")), "401");
    assert_eq!(
        status(&scrape("Authorization: Bearer bystander\r\n")),
        "403"
    );
    for _ in 0..3 {
        let reply = scrape("Authorization: Bearer reader\r\n");
        assert!(reply.ends_with("up 1\n"), "{reply}");
        assert_eq!(reviews.load(Ordering::SeqCst), 5);
    }
}
