//! The example operator again, on kube-runtime's `Controller`, as a careful engineer would write it: one shared cache,
//! a generation predicate, debounce, bounded concurrency, server-side apply, and no write that would change nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        predicates,
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher,
    },
};
use serde::Deserialize;
use serde_json::json;

use crate::example::{POLICIES, Spec};

const LABEL: &str = "example.com/policy";
const CONCURRENCY: u16 = 16;
/// For the auditors. The keeper has none, since it would add to every repair.
const DEBOUNCE: Duration = Duration::from_millis(20);

struct Context {
    condition: String,
    client: Client,
    policies: Api<DynamicObject>,
    namespaces: Store<Namespace>,
    config_maps: Store<ConfigMap>,
}

fn resource() -> ApiResource {
    ApiResource {
        group: "example.com".into(),
        version: "v1".into(),
        api_version: POLICIES.api_version.into(),
        kind: POLICIES.kind.into(),
        plural: POLICIES.plural.into(),
    }
}

async fn keep(policy: &DynamicObject, spec: &Spec, context: &Context) -> kube::Result<String> {
    let name = policy.name_any();
    let selects = |namespace: &&Arc<Namespace>| {
        spec.selector
            .iter()
            .all(|(key, value)| namespace.labels().get(key) == Some(value))
    };
    let wanted: Vec<String> = context
        .namespaces
        .state()
        .iter()
        .filter(selects)
        .map(|namespace| namespace.name_any())
        .collect();
    for namespace in &wanted {
        let held = context
            .config_maps
            .get(&ObjectRef::new(&name).within(namespace));
        if held.is_none_or(|held| held.data.as_ref().unwrap_or(&BTreeMap::new()) != &spec.data) {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {LABEL: name}}, "data": spec.data});
            Api::<ConfigMap>::namespaced(context.client.clone(), namespace)
                .patch(
                    &name,
                    &PatchParams::apply("keeper").force(),
                    &Patch::Apply(map),
                )
                .await?;
        }
    }
    for held in context
        .config_maps
        .state_filter(|held| held.metadata.name.as_ref() == Some(&name))
    {
        if let Some(namespace) = held
            .namespace()
            .filter(|namespace| !wanted.contains(namespace))
        {
            Api::<ConfigMap>::namespaced(context.client.clone(), &namespace)
                .delete(&name, &Default::default())
                .await?;
        }
    }
    Ok(format!("{} namespaces", wanted.len()))
}

async fn reconcile(policy: Arc<DynamicObject>, context: Arc<Context>) -> kube::Result<Action> {
    let spec = Spec::deserialize(&policy.data["spec"]).unwrap_or_default();
    let message = if context.condition == "Applied" {
        keep(&policy, &spec, &context).await?
    } else {
        format!("{} keys", spec.data.len())
    };
    let held = policy.data["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|held| held["type"] == context.condition);
    let since = held.map_or_else(
        || json!(jiff::Timestamp::now().to_string()),
        |held| held["lastTransitionTime"].clone(),
    );
    let condition = json!({"type": context.condition, "status": "True", "reason": "AsExpected", "message": message,
        "observedGeneration": policy.metadata.generation, "lastTransitionTime": since});
    if held != Some(&condition) {
        let status = json!({"apiVersion": POLICIES.api_version, "kind": POLICIES.kind, "status": {"conditions": [condition]}});
        context
            .policies
            .patch_status(
                &policy.name_any(),
                &PatchParams::apply(&context.condition).force(),
                &Patch::Apply(status),
            )
            .await?;
    }
    Ok(Action::await_change())
}

pub async fn run(client: Client, auditors: usize) {
    let policies = Api::<DynamicObject>::all_with(client.clone(), &resource());
    let writer = Writer::new(resource());
    let store = writer.as_reader();
    let ((namespaces, namespace_writer), (config_maps, map_writer)) =
        (reflector::store(), reflector::store());
    let namespace_changes = watcher(
        Api::<Namespace>::all(client.clone()),
        watcher::Config::default(),
    )
    .default_backoff()
    .reflect(namespace_writer)
    .touched_objects();
    let map_changes = watcher(
        Api::<ConfigMap>::all(client.clone()),
        watcher::Config::default().labels(LABEL),
    )
    .default_backoff()
    .reflect(map_writer)
    .touched_objects();
    let mut children = Some((namespace_changes, map_changes));

    let (mut triggers, mut controllers) = (Vec::new(), Vec::new());
    for condition in ["Applied".to_owned()]
        .into_iter()
        .chain((0..auditors).map(|number| format!("Audit{number}")))
    {
        let (trigger, changes) = futures::channel::mpsc::channel(10_000);
        triggers.push(trigger);
        let controller = Controller::for_stream_with(changes.map(Ok), store.clone(), resource());
        let config = controller::Config::default().concurrency(CONCURRENCY);
        let controller = match children.take() {
            Some((namespace_changes, map_changes)) => controller
                .with_config(config)
                .watches_stream(map_changes, |map| {
                    Some(ObjectRef::new_with(&map.name_any(), resource()))
                })
                .reconcile_all_on(namespace_changes.map(drop)),
            None => controller.with_config(config.debounce(DEBOUNCE)),
        };
        let context = Arc::new(Context {
            condition,
            client: client.clone(),
            policies: policies.clone(),
            namespaces: namespaces.clone(),
            config_maps: config_maps.clone(),
        });
        controllers.push(
            controller
                .run(
                    reconcile,
                    |_, _, _| Action::requeue(Duration::from_millis(200)),
                    context,
                )
                .for_each(async |_| {}),
        );
    }
    let changes = watcher(policies, watcher::Config::default())
        .default_backoff()
        .reflect(writer)
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let fan_out = changes
        .filter_map(async |policy| policy.ok())
        .for_each(|policy| {
            triggers
                .iter_mut()
                .for_each(|trigger| _ = trigger.try_send(policy.clone()));
            async {}
        });
    futures::join!(fan_out, join_all(controllers));
}
