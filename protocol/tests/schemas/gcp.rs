//! Google's discovery documents give each method's path, parameters, request and response.

use std::net::Ipv4Addr;

use peerkeeper_protocol::{
    bgp::Asn,
    cloud::{
        InstanceId, Write,
        gcp::{self, Action, Change, PeerEntry},
    },
    model::rest::{
        RestClouds,
        gcp::{Router, RouterInterface, Vm},
    },
};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{Exchange, Recorder, fits, vendor_file};

struct Document(Value);

impl Document {
    fn read(api: &str) -> Self {
        let path = format!("googleapiclient/discovery_cache/documents/{api}.v1.json");
        Self(serde_json::from_str(&vendor_file(&path)).unwrap())
    }

    fn method<'a>(&self, resource: &'a Value, said: &Exchange) -> Option<&'a Value> {
        let children = |field| resource[field].as_object().into_iter().flatten();
        let is_it = |method: &&Value| {
            let path = format!(
                "/{}{}",
                text(&self.0["servicePath"]),
                text(&method["flatPath"])
            );
            method["httpMethod"] == said.call.method.to_string()
                && fits(&path, said.call.url.path())
        };
        let own = children("methods").map(|(_, method)| method).find(is_it);
        own.or_else(|| children("resources").find_map(|(_, child)| self.method(child, said)))
    }

    /// `None` if the document has no such method.
    fn faults(&self, said: &Exchange) -> Option<Vec<String>> {
        let method = self.method(&self.0, said)?;
        let mut faults = Vec::new();
        for (name, value) in said.call.url.query_pairs() {
            let mut known = [method, &self.0]
                .map(|of| &of["parameters"][&*name])
                .into_iter();
            match known.find(|parameter| parameter["location"] == "query") {
                Some(parameter) if is_listed(parameter, &json!(value)) => {}
                Some(_) | None => faults.push(format!("the parameter {name}={value}")),
            }
        }
        if !said.call.body.is_null() {
            faults.extend(self.check(&method["request"], &said.call.body, "request"));
        }
        faults.extend(self.check(&method["response"], &said.reply, "reply"));
        Some(faults)
    }

    fn check(&self, schema: &Value, value: &Value, path: &str) -> Vec<String> {
        if let Some(name) = schema["$ref"].as_str() {
            return self.check(&self.0["schemas"][name], value, path);
        }
        match (text(&schema["type"]), value) {
            ("object", Value::Object(fields)) => fields
                .iter()
                .flat_map(|(name, field)| {
                    let known = schema["properties"].get(name);
                    let schema = known.unwrap_or(&schema["additionalProperties"]);
                    self.check(schema, field, &format!("{path}.{name}"))
                })
                .collect(),
            ("array", Value::Array(items)) => items
                .iter()
                .flat_map(|item| self.check(&schema["items"], item, path))
                .collect(),
            ("string", Value::String(_)) if is_listed(schema, value) => Vec::new(),
            ("integer", Value::Number(_)) | ("boolean", Value::Bool(_)) => Vec::new(),
            _ => vec![format!("{path} is {value}")],
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_listed(schema: &Value, value: &Value) -> bool {
    let values = schema["enum"].as_array();
    values.is_none_or(|values| values.contains(value))
}

fn record() -> Recorder {
    let [first, second] = ["zone/first", "zone/second"].map(InstanceId::from);
    let address = |host| Ipv4Addr::new(10, 0, 0, host);
    let mut clouds = RestClouds::default();
    clouds.gcp.router = Some(Router {
        name: "router".into(),
        asn: Asn(64512),
        interfaces: vec![RouterInterface {
            name: "nic0".into(),
            address: address(9),
            subnet: Some("workers".into()),
        }],
    });
    for (id, host) in [(&first, 1), (&second, 2)] {
        let vm = Vm::new(address(host), "workers".into());
        clouds.gcp.instances.insert(id.clone(), vm);
    }
    let mut recorder = Recorder::new(clouds, "gcp:app/region/router/edge/hub");
    let peer = PeerEntry {
        name: "demo-bgp-10-0-0-1-0".into(),
        interface: "nic0".into(),
        neighbor: address(9),
        address: address(1),
        asn: Asn(65001),
        instance: first.clone(),
    };
    for change in [
        Change::EnableForwarding(first.clone()),
        Change::EnableForwarding(second.clone()),
        Change::EnableNestedVirtualization(first.clone()),
        Change::CreateSpoke {
            name: "edge-0".into(),
            owner: "demo".into(),
            members: vec![(first.clone(), address(1))],
        },
        Change::SetPeers {
            remove: Vec::new(),
            put: vec![peer],
        },
        Change::EditSpoke {
            name: "edge-0".into(),
            owner: "demo".into(),
            join: vec![(second, address(2))],
            leave: Vec::new(),
        },
        Change::DeleteSpoke {
            name: "edge-0".into(),
            members: Vec::new(),
        },
    ] {
        let write = |first_sent| {
            let change = change.clone();
            Write::Gcp(gcp::Write { change, first_sent })
        };
        recorder.write(write, &first);
        for peer in &mut recorder.clouds.gcp.peers {
            peer.learned = Some(["10.100.0.0/16".parse().unwrap()].into());
        }
    }
    recorder
}

#[test]
#[ignore = "needs VENDOR_SCHEMAS; `.ci/run schemas` runs it"]
fn every_call_to_gcp_fits_googles_discovery_documents() {
    let documents = ["compute", "networkconnectivity"].map(Document::read);
    let faults = |said: &Exchange| documents.iter().find_map(|document| document.faults(said));
    let mut recorder = record();
    assert_eq!(recorder.actions(), Action::iter().map(Into::into).collect());
    for said in &recorder.exchanges {
        assert_eq!(faults(said), Some(Vec::new()), "{}", said.call.url);
    }

    let spoiled = recorder.exchanges.last_mut().unwrap();
    spoiled.reply["noSuchField"] = json!(1);
    assert_eq!(faults(spoiled).unwrap(), ["reply.noSuchField is 1"]);
}
