//! A small HTTP/1.1 server on a thread of its own, bounded in connections, time and size.
//!
//! A connection carries one request, and request bodies are never read.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::profile::{self, CurrentPolicy};
use super::tls::Certificate;

pub(super) const MAX_CONNECTIONS: usize = 32;
pub(super) const MAX_HEAD_BYTES: usize = 16 * 1024;
/// For the TLS handshake, and again for the request's head.
const SETUP_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) type Reply = Response<Full<Bytes>>;

pub(super) struct Tls {
    pub certificate: Certificate,
    pub policy: CurrentPolicy,
}

pub(super) trait Endpoint: Send + Sync + 'static {
    fn respond(&self, request: Parts) -> impl Future<Output = Reply> + Send;
}

pub(super) fn plain_text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    reply
}

/// Serves `endpoint` for as long as the process lives.
pub(super) fn spawn(
    name: &str,
    listener: std::net::TcpListener,
    tls: Option<Tls>,
    endpoint: impl Endpoint,
) -> anyhow::Result<()> {
    let address = listener.local_addr()?;
    let is_secure = tls.is_some();
    let (report, started) = mpsc::sync_channel::<std::io::Result<()>>(1);
    // The runtime is built on the new thread: dropping one inside the caller's would panic.
    let serve = move || match prepare(listener) {
        Ok((runtime, listener)) => {
            report.send(Ok(())).ok();
            runtime.block_on(accept(listener, tls, Arc::new(endpoint)));
        }
        Err(error) => {
            report.send(Err(error)).ok();
        }
    };
    let failed = || format!("cannot start the thread that serves {name}");
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(serve)
        .with_context(failed)?;
    started.recv().with_context(failed)?.with_context(failed)?;
    tracing::info!(%address, tls = is_secure, "serving {name}");
    Ok(())
}

fn prepare(listener: std::net::TcpListener) -> std::io::Result<(Runtime, TcpListener)> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    Ok((runtime, listener))
}

struct Connection {
    task: AbortHandle,
    sent_request: Arc<AtomicBool>,
}

async fn accept<E: Endpoint>(listener: TcpListener, mut tls: Option<Tls>, endpoint: Arc<E>) {
    let mut open = VecDeque::with_capacity(MAX_CONNECTIONS);
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Usually there are no file descriptors left, and an immediate retry would spin.
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        make_room(&mut open);
        let tls = tls
            .as_mut()
            .map(|tls| (tls.certificate.current(Instant::now()), tls.policy.clone()));
        let sent_request = Arc::new(AtomicBool::new(false));
        let serving = serve_connection(
            stream,
            tls,
            Arc::clone(&endpoint),
            Arc::clone(&sent_request),
        );
        let task = tokio::spawn(timeout(CONNECTION_TIMEOUT, serving)).abort_handle();
        open.push_back(Connection { task, sent_request });
        // Let the new task run, so that a backlog of connections cannot evict it before its first
        // poll.
        tokio::task::yield_now().await;
    }
}

/// At the limit, closes an old connection. Refusing the new one would let idle connections lock
/// everyone out.
///
/// It prefers one that has sent no request, but only among the older half: the newer ones may not
/// have had time yet.
fn make_room(open: &mut VecDeque<Connection>) {
    open.retain(|connection| !connection.task.is_finished());
    if open.len() < MAX_CONNECTIONS {
        return;
    }
    let idle = open
        .iter()
        .take(MAX_CONNECTIONS / 2)
        .position(|connection| !connection.sent_request.load(Ordering::Relaxed));
    if let Some(evicted) = open.remove(idle.unwrap_or(0)) {
        evicted.task.abort();
    }
}

async fn serve_connection<E: Endpoint>(
    stream: TcpStream,
    tls: Option<(Arc<CertifiedKey>, CurrentPolicy)>,
    endpoint: Arc<E>,
    sent_request: Arc<AtomicBool>,
) {
    // A failure here only delays the reply a little.
    stream.set_nodelay(true).ok();
    let Some((key, mut policy)) = tls else {
        return serve_http(stream, endpoint, sent_request).await;
    };
    let handshake = async {
        let known = policy.wait_for(Option::is_some).await?.clone();
        let config = profile::server_config(&known.unwrap_or_default(), key)?;
        anyhow::Ok(TlsAcceptor::from(Arc::new(config)).accept(stream).await?)
    };
    match timeout(SETUP_TIMEOUT, handshake).await {
        Ok(Ok(stream)) => serve_http(stream, endpoint, sent_request).await,
        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake timed out"),
    }
}

async fn serve_http<S, E>(stream: S, endpoint: Arc<E>, sent_request: Arc<AtomicBool>)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    E: Endpoint,
{
    let service = service_fn(move |request: Request<Incoming>| {
        sent_request.store(true, Ordering::Relaxed);
        let endpoint = Arc::clone(&endpoint);
        let (head, _) = request.into_parts();
        let reply: BoxFuture<'static, Result<Reply, Infallible>> =
            Box::pin(async move { Ok(endpoint.respond(head).await) });
        reply
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(SETUP_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        tracing::debug!(%error, "an HTTP connection failed");
    }
}
