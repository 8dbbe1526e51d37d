//! How a command in another terminal reaches the running sandbox: JSON over loopback, with a token.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::Switch;
use crate::sandbox::control_plane::new_token;
use crate::sandbox::lab::{Entrance, Lab};
use crate::sandbox::web::{self, Answer, Reply, Server};
use crate::sandbox::world::World;

/// Holds `<port>:<token>`.
pub(in crate::sandbox) const ADDRESS_VARIABLE: &str = "PEERKEEPER_SANDBOX";
const QUEUE_LENGTH: usize = 16;

#[derive(Serialize, Deserialize)]
enum Request {
    Flip(Switch),
    Enter { host: String },
}

/// Flips a switch in the sandbox that the environment names, and returns what that did.
pub async fn flip(switch: Switch) -> Result<String> {
    ask(&Request::Flip(switch)).await
}

/// The way into a host of that sandbox's packet lab.
pub async fn entrance(host: String) -> Result<Entrance> {
    ask(&Request::Enter { host }).await
}

async fn ask<T: DeserializeOwned>(request: &Request) -> Result<T> {
    const ADVICE: &str = "Start `peerkeeper sandbox`, and source the env file that it prints";
    let address = std::env::var(ADDRESS_VARIABLE).unwrap_or_default();
    let (port, token) = (address.split_once(':'))
        .and_then(|(port, token)| Some((port.parse().ok()?, token)))
        .with_context(|| format!("{ADDRESS_VARIABLE} names no sandbox. {ADVICE}"))?;
    let reply = web::post(port, token, serde_json::to_string(request)?)
        .await
        .with_context(|| format!("the sandbox in {ADDRESS_VARIABLE} does not answer. {ADVICE}"))?;
    ensure!(reply.code == 200, "{}", reply.body);
    Ok(serde_json::from_str(&reply.body)?)
}

pub(in crate::sandbox) struct Listener {
    /// The value for [`ADDRESS_VARIABLE`].
    pub(in crate::sandbox) address: String,
    requests: mpsc::Receiver<(Bytes, oneshot::Sender<Reply>)>,
    _server: Server,
}

impl Listener {
    pub(in crate::sandbox) async fn start() -> Result<Self> {
        let token = new_token()?;
        let authorization = format!("Bearer {token}");
        let (queue, requests) = mpsc::channel(QUEUE_LENGTH);
        let handler = move |request: http::Request<Bytes>| -> Answer {
            if request
                .headers()
                .get(AUTHORIZATION)
                .is_none_or(|given| *given != authorization)
            {
                let body = format!("{ADDRESS_VARIABLE} is from another sandbox");
                return Box::pin(std::future::ready(Some(Reply::new(401, body))));
            }
            let (sender, reply) = oneshot::channel();
            // With a full queue the sender is dropped, and the connection closes.
            let _ = queue.try_send((request.into_body(), sender));
            Box::pin(async { reply.await.ok() })
        };
        let server = Server::start(None, "text/plain", handler).await?;
        Ok(Self {
            address: format!("{}:{token}", server.port),
            requests,
            _server: server,
        })
    }

    /// Answers requests, one at a time, until it is dropped.
    pub(in crate::sandbox) async fn serve(&mut self, world: &World, lab: Option<&Lab>) {
        while let Some((body, sender)) = self.requests.recv().await {
            let reply = match answer(&body, world, lab).await {
                Ok(body) => Reply::new(200, body),
                Err(error) => Reply::new(400, format!("{error:#}")),
            };
            // The caller may have given up.
            let _ = sender.send(reply);
        }
    }
}

async fn answer(body: &[u8], world: &World, lab: Option<&Lab>) -> Result<String> {
    match serde_json::from_slice(body)? {
        Request::Flip(switch) => Ok(serde_json::to_string(&switch.apply(world).await?)?),
        Request::Enter { host } => {
            let lab = lab.context("this sandbox has no hosts to enter. Start it with --packets")?;
            Ok(serde_json::to_string(&lab.entrance(&host)?)?)
        }
    }
}
