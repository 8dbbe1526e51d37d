//! Runs the example operator against a real API server, on four bugs reported in other operators.

#[path = "../actors/examples/namespace_policies.rs"]
#[expect(dead_code, reason = "the example's main")]
mod example;

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Result, ensure};
use kube::config::Kubeconfig;
use peerkeeper::sandbox::{
    ControlPlane, Request, Rest,
    json::{condition, items},
    until,
};
use peerkeeper_actors::{Cluster, Fence, Journal, KubeCluster, Runtime};
use peerkeeper_protocol::cluster::{NAMESPACES, NODES};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tracing_subscriber::{Layer, layer::SubscriberExt};

const POLICIES: &str = "/apis/example.com/v1/namespacepolicies";
const CRD: &str = include_str!("../actors/examples/namespace_policies.yaml");

#[derive(Clone, Default)]
struct ErrorCounter(Arc<AtomicUsize>);

impl<S: tracing::Subscriber> Layer<S> for ErrorCounter {
    fn on_event(&self, event: &tracing::Event, _: tracing_subscriber::layer::Context<S>) {
        let is_ours = event.metadata().target().starts_with("peerkeeper");
        if is_ours && *event.metadata().level() == tracing::Level::ERROR {
            self.0.fetch_add(1, Relaxed);
        }
    }
}

struct TestEnv {
    plane: ControlPlane,
    rest: Rest,
    errors: ErrorCounter,
}

/// Runs the example on this thread while `test` runs. `rule` is one more validation for its CRD.
fn with_example(
    auditors: usize,
    rule: &str,
    test: impl AsyncFnOnce(&TestEnv) -> Result<()>,
) -> Result<()> {
    let errors = ErrorCounter::default();
    let _log =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(errors.clone()));
    actix::System::new().block_on(async {
        let plane = ControlPlane::start().await?;
        let mut crd: Value = serde_saphyr::from_str(CRD)?;
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] =
            json!([{"rule": rule}]);
        plane.rest().install_crds(&[crd]).await?;
        let config = kube::Config::from_custom_kubeconfig(
            Kubeconfig::read_from(plane.kubeconfig_for("example"))?,
            &Default::default(),
        )
        .await?;
        example::start(
            &Runtime::new(
                KubeCluster::new(config, "example")?,
                &Journal::disabled(),
                Fence::open(),
            ),
            &Journal::disabled(),
            auditors,
        );
        test(&TestEnv {
            rest: plane.rest(),
            plane,
            errors,
        })
        .await
    })
}

impl TestEnv {
    async fn policy(&self, name: &str, spec: Value) -> Result<Value> {
        let policy = json!({
            "apiVersion": "example.com/v1",
            "kind": "NamespacePolicy",
            "metadata": {"name": name},
            "spec": spec,
        });
        self.rest.apply(&policy).await
    }

    async fn namespace(&self, name: &str) -> Result<Value> {
        let namespace = json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": {"team": "a"}},
        });
        self.rest.apply(&namespace).await
    }

    async fn config_maps(&self, policy: &str) -> Vec<Value> {
        self.rest
            .list(&format!(
                "/api/v1/configmaps?fieldSelector=metadata.name%3D{policy}"
            ))
            .await
            .unwrap_or_default()
    }

    async fn current_conditions(&self, policy: &str) -> usize {
        let policy = self.rest.peek(POLICIES, policy).await;
        let is_current = |condition: &&Value| {
            condition["status"] == "True"
                && condition["observedGeneration"] == policy["metadata"]["generation"]
        };
        items(&policy["status"]["conditions"])
            .iter()
            .filter(is_current)
            .count()
    }

    fn status_writes(&self) -> Vec<Request> {
        self.plane
            .requests()
            .into_iter()
            .filter(|request| request.subresource == "status")
            .collect()
    }
}

#[test]
fn ten_contributors_and_a_second_process_lose_nothing_and_raise_no_error() -> Result<()> {
    with_example(9, "true", async |env| {
        env.namespace("one").await?;
        for round in 0..40 {
            env.policy(
                "shared",
                json!({"selector": {"team": "a"}, "data": {"round": round.to_string()}}),
            )
            .await?;
            let theirs = json!({
                "apiVersion": "example.com/v1",
                "kind": "NamespacePolicy",
                "metadata": {"name": "shared"},
                "status": {"conditions": [
                    {"type": "Outsider", "status": "Unknown", "message": round.to_string()},
                ]},
            });
            let apply =
                http::Request::patch(format!("{POLICIES}/shared/status?fieldManager=outsider"))
                    .header("content-type", "application/apply-patch+yaml");
            env.rest
                .client()
                .request_text(apply.body(theirs.to_string().into())?)
                .await?;
            // Deleted while its contributors are at work on it.
            env.policy(
                &format!("brief-{round}"),
                json!({"selector": {"team": "a"}}),
            )
            .await?;
            env.rest.delete(POLICIES, &format!("brief-{round}")).await?;
        }
        until("all ten conditions are current", async || {
            env.current_conditions("shared").await == 10
        })
        .await?;
        until("only one ConfigMap is left", async || {
            env.rest
                .list("/api/v1/namespaces/one/configmaps")
                .await
                .is_ok_and(|all| all.len() == 1)
        })
        .await?;

        assert_eq!(
            condition(&env.rest.get(POLICIES, "shared").await?, "Outsider")["message"],
            "39"
        );
        let shared: Vec<_> = env
            .status_writes()
            .into_iter()
            .filter(|write| write.name == "shared")
            .collect();
        assert!(shared.iter().all(Request::succeeded), "{shared:?}");
        assert_eq!(env.errors.0.load(Relaxed), 0);
        Ok(())
    })
}

#[test]
fn a_message_that_changes_every_time_is_rate_limited() -> Result<()> {
    with_example(1, "true", async |env| {
        let began = Instant::now();
        env.policy(
            "chatty",
            json!({"selector": {"team": "none"}, "chatty": true}),
        )
        .await?;
        until(
            "the burst is spent and the bucket has refilled",
            async || env.status_writes().len() >= 8,
        )
        .await?;
        // One write for each of the two contributors' first conditions, then 5 at once and one in 5
        // s.
        let writes = env.status_writes().len() as u64;
        assert!(
            writes <= 2 + 5 + began.elapsed().as_secs() / 5,
            "{writes} writes in {:?}",
            began.elapsed()
        );
        Ok(())
    })
}

#[test]
fn a_status_that_cannot_be_written_holds_up_no_other_policy_and_no_delete() -> Result<()> {
    with_example(
        2,
        "!has(self.status) || self.metadata.name != 'broken'",
        async |env| {
            for number in 0..8 {
                env.namespace(&format!("team-{number}")).await?;
            }
            for name in ["broken", "earlier", "later"] {
                env.policy(name, json!({"selector": {"team": "a"}})).await?;
            }
            until("the status is refused", async || {
                env.status_writes()
                    .iter()
                    .any(|write| write.name == "broken" && write.code == 422)
            })
            .await?;
            for name in ["earlier", "later"] {
                until("the others are done", async || {
                    env.current_conditions(name).await == 3
                        && env.config_maps(name).await.len() == 8
                })
                .await?;
            }
            until("its own objects exist", async || {
                env.config_maps("broken").await.len() == 8
            })
            .await?;
            env.policy("broken", json!({"selector": {"team": "b"}}))
                .await?;
            until("8 of 8 are deleted", async || {
                env.config_maps("broken").await.is_empty()
            })
            .await
        },
    )
}

#[test]
fn a_namespace_made_again_gets_its_objects_back() -> Result<()> {
    with_example(0, "true", async |env| {
        env.policy(
            "kept",
            json!({"selector": {"team": "a"}, "data": {"key": "value"}}),
        )
        .await?;
        let mut previous_uid = Value::Null;
        for _ in 0..3 {
            env.namespace("again").await?;
            let is_new = |config_map: &Value| {
                config_map["metadata"]["uid"] != previous_uid
                    && config_map["data"]["key"] == "value"
            };
            until("it has a new ConfigMap", async || {
                env.config_maps("kept").await.iter().any(is_new)
            })
            .await?;
            previous_uid = env.config_maps("kept").await[0]["metadata"]["uid"].clone();
            // No namespace controller runs here, so the test empties and finalizes the namespace.
            env.rest.delete("/api/v1/namespaces", "again").await?;
            env.rest
                .delete("/api/v1/namespaces/again/configmaps", "kept")
                .await?;
            env.rest.delete_namespace("again").await?;
        }
        assert_eq!(env.errors.0.load(Relaxed), 0);
        Ok(())
    })
}

#[test]
fn the_wait_that_the_api_server_asks_for_is_kept_for_that_kind_alone() -> Result<()> {
    const REFUSAL: &[u8] = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 600\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    actix::System::new().block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let config = kube::Config::new(format!("http://{}", listener.local_addr()?).parse()?);
        let cluster = KubeCluster::new(config, "example")?;
        let refuse_once = async {
            let (mut stream, _) = listener.accept().await?;
            ensure!(stream.read(&mut [0; 4096]).await? > 0);
            Ok(stream.write_all(REFUSAL).await?)
        };
        let (listed, refused): (_, Result<()>) =
            tokio::join!(cluster.list(&NODES, None), refuse_once);
        refused?;

        assert_eq!(listed.err().and_then(|error| error.code), Some(429));
        assert!(!cluster.retry_after(&NODES).is_zero());
        assert!(cluster.retry_after(&NAMESPACES).is_zero());
        Ok(())
    })
}
