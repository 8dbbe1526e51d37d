//! A TCP proxy in front of the API server, which can forget its connections as a NAT gateway does.

use std::io;
use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::io::{AsyncReadExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub struct Proxy {
    pub port: u16,
    forgetting: watch::Sender<()>,
    _listener: JoinSet<()>,
}

impl Proxy {
    /// Forwards to another port of 127.0.0.1.
    pub async fn start(upstream: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let forgetting = watch::Sender::new(());
        let mut task = JoinSet::new();
        task.spawn(listen(listener, upstream, forgetting.clone()));
        Ok(Self {
            port,
            forgetting,
            _listener: task,
        })
    }

    /// Every connection that is open now stays open and falls silent. Later ones work.
    pub fn forget_connections(&self) {
        self.forgetting.send_replace(());
    }
}

async fn listen(listener: TcpListener, upstream: u16, forgetting: watch::Sender<()>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, upstream, forgetting.subscribe()));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: u16,
    mut forgotten: watch::Receiver<()>,
) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        copied = copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
        _ = forgotten.changed() => {}
    }
    // A client learns of the loss when it next sends something, which a watch never does.
    client.read_u8().await.map(drop)
}
