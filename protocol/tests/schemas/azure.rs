//! Azure's generated client gives each operation's method and URL, and each model's fields.

use std::{collections::BTreeMap, net::Ipv4Addr};

use peerkeeper_protocol::{
    bgp::Asn,
    cloud::{
        self, InstanceId,
        azure::{Action, Write},
    },
    model::rest::{RestClouds, azure::Hub},
};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{Exchange, Recorder, fits, vendor_file};

/// The type of each field of each model. A field's name can be a path, like `properties.peerAsn`.
struct Models(BTreeMap<String, BTreeMap<String, String>>);

/// The first text in quotes after `marker`.
fn quoted_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker)?.1.split('"').nth(1)
}

impl Models {
    fn read() -> Self {
        let source = vendor_file("azure/mgmt/network/models/_models_py3.py");
        let model = |class: &str| {
            let fields = class.split("\"key\":").skip(1).filter_map(|field| {
                let (name, kind) = (quoted_after(field, "")?, quoted_after(field, "\"type\":")?);
                Some((name.to_owned(), kind.to_owned()))
            });
            Some((class.split_once('(')?.0.to_owned(), fields.collect()))
        };
        Self(source.split("\nclass ").filter_map(model).collect())
    }

    fn check(&self, kind: &str, value: &Value, path: &str) -> Vec<String> {
        let inner = &kind[1..kind.len() - 1];
        match (kind, value) {
            ("str", Value::String(_)) | ("int", Value::Number(_)) | ("bool", Value::Bool(_)) => {
                Vec::new()
            }
            (_, Value::Array(items)) if kind.starts_with('[') => items
                .iter()
                .flat_map(|item| self.check(inner, item, path))
                .collect(),
            (_, Value::Object(fields)) if kind.starts_with('{') => fields
                .values()
                .flat_map(|field| self.check(inner, field, path))
                .collect(),
            (_, Value::Object(fields)) if self.0.contains_key(kind) => {
                let own = fields.iter().filter(|(name, _)| *name != "properties");
                let own = own.map(|(name, field)| (name.clone(), field));
                let nested = value["properties"].as_object().into_iter().flatten();
                let nested = nested.map(|(name, field)| (format!("properties.{name}"), field));
                own.chain(nested)
                    .flat_map(|(name, field)| {
                        let kind = self.0[kind].get(&name).map_or("unknown", String::as_str);
                        self.check(kind, field, &format!("{path}.{name}"))
                    })
                    .collect()
            }
            _ => vec![format!("{path} is {value}")],
        }
    }

    fn faults(&self, said: &Exchange) -> Vec<String> {
        let cloud::Action::Azure(action) = said.action else {
            return vec![format!("{} is not Azure's", said.action)];
        };
        let kind = match action {
            Action::GetRouteServer => "VirtualHub",
            Action::ListPeerings => "ListVirtualHubBgpConnectionResults",
            Action::GetPeering | Action::PutPeering | Action::DeletePeering => "BgpConnection",
            Action::ListLearnedRoutes => "{[PeerRoute]}",
            Action::ListInterfaces => "NetworkInterfaceListResult",
            Action::GetInterface | Action::PutInterface => "NetworkInterface",
            Action::GetOperation => "AzureAsyncOperationResult",
        };
        let reply = match said.status {
            ..400 => (kind, &said.reply, "reply"),
            _ => ("CloudErrorBody", &said.reply["error"], "error"),
        };
        [(kind, &said.call.body, "request"), reply]
            .into_iter()
            .filter(|(_, body, _)| !body.is_null())
            .flat_map(|(kind, body, path)| self.check(kind, body, path))
            .collect()
    }
}

/// Whether the client has an operation with the request's method, path and API version.
fn is_an_operation(source: &str, said: &Exchange) -> bool {
    let query = said.call.url.query().unwrap_or_default();
    source.split("\ndef build_").any(|builder| {
        let version = quoted_after(builder, "_params.pop(\"api-version\",").unwrap_or_default();
        let template = quoted_after(builder, "\"template_url\",").unwrap_or_default();
        fits(template, said.call.url.path())
            && quoted_after(builder, "HttpRequest(method=") == Some(&said.call.method.to_string())
            && query == format!("api-version={version}")
    })
}

fn record() -> Recorder {
    let (vm, address) = (InstanceId::from("net/node"), Ipv4Addr::new(10, 0, 0, 1));
    let mut clouds = RestClouds::default();
    clouds.azure.hub = Some(Hub {
        name: "router".into(),
        asn: Asn(65515),
        addresses: vec![Ipv4Addr::new(10, 0, 9, 4)],
    });
    clouds.azure.add_interface(&vm, address);
    let mut recorder = Recorder::new(clouds, "azure:0000/net/router");
    let name = || "demo-bgp-10-0-0-1".into();
    for write in [
        Write::PutPeering {
            name: name(),
            address,
            asn: Asn(65001),
        },
        Write::EnableForwarding {
            instance: vm.clone(),
            interface: "node-nic0".into(),
        },
        Write::DeletePeering {
            name: name(),
            address,
        },
    ] {
        recorder.write(|_| cloud::Write::Azure(write.clone()), &vm);
        for peering in recorder.clouds.azure.peerings.values_mut() {
            peering.learned = ["10.100.0.0/16".parse().unwrap()].into();
        }
    }
    recorder
}

#[test]
#[ignore = "needs VENDOR_SCHEMAS; `.ci/run schemas` runs it"]
fn every_call_to_azure_fits_the_generated_client() {
    let operations = vendor_file("azure/mgmt/network/operations/_operations.py");
    let (models, mut recorder) = (Models::read(), record());
    assert_eq!(recorder.actions(), Action::iter().map(Into::into).collect());
    for said in &recorder.exchanges {
        let url = &said.call.url;
        // Azure itself makes the links to operations.
        let is_a_link = url.path().contains("/locations/");
        assert!(is_a_link || is_an_operation(&operations, said), "{url}");
        assert_eq!(models.faults(said), [""; 0], "{url}");
    }

    let spoiled = recorder.exchanges.last_mut().unwrap();
    spoiled.reply["noSuchField"] = json!(1);
    assert_eq!(models.faults(spoiled), ["reply.noSuchField is 1"]);
}
