//! HTTP and TLS on loopback: a certificate, a server and a client.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const DEADLINE: Duration = Duration::from_secs(15);

/// A self-signed certificate for 127.0.0.1, and its key.
pub struct Identity {
    pub certificate_pem: String,
    pub key_pem: String,
    certificate: CertificateDer<'static>,
    key: Vec<u8>,
}

impl Identity {
    pub fn generate() -> Result<Self> {
        let names = vec!["127.0.0.1".to_owned(), "localhost".to_owned()];
        let made = rcgen::generate_simple_self_signed(names)?;
        Ok(Self {
            certificate_pem: made.cert.pem(),
            key_pem: made.signing_key.serialize_pem(),
            certificate: made.cert.der().clone(),
            key: made.signing_key.serialize_der(),
        })
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        let key = PrivateKeyDer::Pkcs8(PrivatePkcs8KeyDer::from(self.key.clone()));
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.clone()], key)?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }

    fn connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(TlsConnector::from(Arc::new(config)))
    }
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: String,
    /// Only a server's replies have any.
    pub(super) headers: Vec<(&'static str, String)>,
}

impl Reply {
    pub(super) fn new(code: u16, body: String) -> Self {
        Self {
            code,
            body,
            headers: Vec::new(),
        }
    }
}

/// Gets a page from a port of 127.0.0.1, over TLS if there is a certificate to trust.
pub async fn get(
    port: u16,
    path: &str,
    trusted: Option<&Identity>,
    token: Option<&str>,
) -> Result<Reply> {
    send(port, Request::get(path), trusted, token, Bytes::new()).await
}

pub(super) async fn post(port: u16, token: &str, body: String) -> Result<Reply> {
    send(port, Request::post("/"), None, Some(token), body.into()).await
}

async fn send(
    port: u16,
    builder: http::request::Builder,
    trusted: Option<&Identity>,
    token: Option<&str>,
    body: Bytes,
) -> Result<Reply> {
    let mut builder = builder.header(HOST, format!("127.0.0.1:{port}"));
    if let Some(token) = token {
        builder = builder.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let request = builder.body(Full::new(body))?;
    let what = format!("{} {}", request.method(), request.uri());
    tokio::time::timeout(DEADLINE, dial(port, trusted, request))
        .await
        .with_context(|| format!("port {port} did not answer {what}"))?
}

async fn dial(
    port: u16,
    trusted: Option<&Identity>,
    request: Request<Full<Bytes>>,
) -> Result<Reply> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    match trusted {
        Some(identity) => {
            let name = ServerName::try_from("localhost")?;
            let secured = identity.connector()?.connect(name, stream).await?;
            exchange(secured, request).await
        }
        None => exchange(stream, request).await,
    }
}

async fn exchange<S>(stream: S, request: Request<Full<Bytes>>) -> Result<Reply>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    let response = sender.send_request(request).await?;
    let code = response.status().as_u16();
    let bytes = response.into_body().collect().await?.to_bytes();
    Ok(Reply::new(
        code,
        String::from_utf8_lossy(&bytes).into_owned(),
    ))
}

/// What a handler comes to. `None` closes the connection without a reply.
pub(super) type Answer = BoxFuture<'static, Option<Reply>>;

/// A server on a port of its own. Dropping it closes its connections.
pub(super) struct Server {
    pub(super) port: u16,
    _listener: JoinSet<()>,
}

impl Server {
    pub(super) async fn start(
        identity: Option<&Identity>,
        content_type: &'static str,
        handler: impl Fn(Request<Bytes>) -> Answer + Send + Sync + 'static,
    ) -> Result<Self> {
        let tls = identity.map(Identity::acceptor).transpose()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let responder = Responder {
            content_type,
            handler: Arc::new(handler),
        };
        let mut task = JoinSet::new();
        task.spawn(listen(listener, tls, responder));
        Ok(Self {
            port,
            _listener: task,
        })
    }
}

async fn listen(listener: TcpListener, tls: Option<TlsAcceptor>, responder: Responder) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.spawn(greet(stream, tls.clone(), responder.clone()));
            }
            // Out of descriptors, most likely: let some close.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, responder: Responder) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return converse(stream, responder).await;
    };
    if let Ok(Ok(secured)) = tokio::time::timeout(DEADLINE, tls.accept(stream)).await {
        converse(secured, responder).await;
    }
}

async fn converse<S>(stream: S, responder: Responder)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let connection = hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), responder);
    // A broken connection is the client's to report.
    let _ = connection.await;
}

#[derive(Clone)]
struct Responder {
    content_type: &'static str,
    handler: Arc<dyn Fn(Request<Bytes>) -> Answer + Send + Sync>,
}

impl Responder {
    async fn respond(self, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let bytes = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let answer = (self.handler)(Request::from_parts(head, bytes));
        let reply = answer
            .await
            .ok_or_else(|| io::Error::other("hung up on purpose"))?;
        let mut response = Response::builder()
            .status(reply.code)
            .header(CONTENT_TYPE, self.content_type);
        for (name, value) in reply.headers {
            response = response.header(name, value);
        }
        response
            .body(Full::new(Bytes::from(reply.body)))
            .map_err(io::Error::other)
    }
}

impl Service<Request<Incoming>> for Responder {
    type Response = Response<Full<Bytes>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<Full<Bytes>>>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        Box::pin(self.clone().respond(request))
    }
}
