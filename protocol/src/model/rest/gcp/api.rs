//! GCP's URLs, errors and operations.

use serde_json::{Value, json};

use super::{Effect, Gcp};
use crate::{
    Time,
    cloud::{
        gcp::{Action, RPC_CODES},
        rest::{Method, Response},
    },
    model::rest::{Call, Refusal, respond},
};

pub const COMPUTE_PATH: &str = "/compute/v1/";
pub(super) const NOT_FOUND: Refusal = Refusal::new(404, "notFound");
pub(super) const INVALID: Refusal = Refusal::new(400, "invalid");
const MESSAGE: &str = "The simulator refused the request.";

/// The names in a URL.
pub(in crate::model::rest) struct Names<'a> {
    pub(super) project: &'a str,
    /// A region or a zone.
    pub(super) place: &'a str,
    /// Empty for a collection.
    pub(super) name: &'a str,
}

pub(in crate::model::rest) fn route(call: &Call) -> Option<(Action, Names<'_>)> {
    use Method::{Delete, Get, Patch, Post, Put};
    let segments = call.segments();
    let ([
        "compute",
        "v1",
        "projects",
        project,
        scope,
        place,
        resource @ ..,
    ]
    | [
        "v1",
        "projects",
        project,
        scope @ "locations",
        place,
        resource @ ..,
    ]) = &segments[..]
    else {
        return None;
    };
    let (action, name) = match (call.method, *scope, resource) {
        (Get, "regions", &["routers", name]) => (Action::GetRouter, name),
        (Get, "regions", &["routers", name, "getRouterStatus"]) => (Action::GetRouterStatus, name),
        (Patch, "regions", &["routers", name]) => (Action::PatchRouter, name),
        (Get, "regions", &["operations", name]) => (Action::GetRegionOperation, name),
        (Get, "zones", &["instances", name]) => (Action::GetInstance, name),
        (Put, "zones", &["instances", name]) => (Action::UpdateInstance, name),
        (Get, "zones", &["operations", name]) => (Action::GetZoneOperation, name),
        (Get, "locations", &["spokes"]) => (Action::ListSpokes, ""),
        (Post, "locations", &["spokes"]) => (Action::CreateSpoke, ""),
        (Get, "locations", &["spokes", name]) => (Action::GetSpoke, name),
        (Patch, "locations", &["spokes", name]) => (Action::PatchSpoke, name),
        (Delete, "locations", &["spokes", name]) => (Action::DeleteSpoke, name),
        (Get, "locations", &["operations", name]) => (Action::GetSpokeOperation, name),
        _ => return None,
    };
    Some((
        action,
        Names {
            project,
            place,
            name,
        },
    ))
}

/// The gRPC code that goes with an HTTP status, by its number and its name.
fn rpc_code(refusal: Refusal) -> (usize, &'static str) {
    let codes = || RPC_CODES.iter().enumerate();
    let named = codes().find(|(_, (name, _))| *name == refusal.code);
    let found = named.or_else(|| codes().find(|(_, (_, status))| *status == refusal.status));
    found.map_or((2, "UNKNOWN"), |(number, (name, _))| (number, name))
}

pub(in crate::model::rest) fn error_body(action: Action, refusal: Refusal) -> Value {
    let mut error = json!({"code": refusal.status, "message": MESSAGE});
    if action.permission().starts_with("compute.") {
        error["errors"] = json!([{"reason": refusal.code, "domain": "global", "message": MESSAGE}]);
    } else {
        error["status"] = rpc_code(refusal).1.into();
    }
    json!({"error": error})
}

impl Gcp {
    pub(in crate::model::rest) fn answer(
        &mut self,
        call: &Call,
        now: Time,
    ) -> Result<Response, Refusal> {
        let (action, names) = route(call).ok_or(NOT_FOUND)?;
        let body = match action {
            Action::GetRouter => self.router_body(&names)?,
            Action::GetRouterStatus => self.status_body(&names)?,
            Action::GetInstance => self.instance_body(&names)?,
            Action::ListSpokes => self.spokes_body(call, &names),
            Action::GetSpoke => self.spoke_body(&names, &names.name.into())?,
            Action::GetRegionOperation | Action::GetZoneOperation | Action::GetSpokeOperation => {
                self.operation_body(&names, names.name.trim_start_matches("operation-"))?
            }
            Action::PatchRouter => {
                self.write(call, &names, |gcp| gcp.patch_router(call, &names, now))?
            }
            Action::UpdateInstance => {
                self.write(call, &names, |gcp| gcp.update_instance(call, &names, now))?
            }
            Action::CreateSpoke => self.write(call, &names, |gcp| gcp.create_spoke(call, now))?,
            Action::PatchSpoke => {
                self.write(call, &names, |gcp| gcp.patch_spoke(call, &names, now))?
            }
            Action::DeleteSpoke => self.write(call, &names, |gcp| gcp.delete_spoke(&names, now))?,
        };
        Ok(respond(200, &body))
    }

    /// A `requestId` that was seen before only gives its operation again.
    fn write(
        &mut self,
        call: &Call,
        names: &Names,
        start: impl FnOnce(&mut Self) -> Result<u64, Refusal>,
    ) -> Result<Value, Refusal> {
        let id = call.parameter("requestId");
        let number = match id.as_ref().and_then(|id| self.requests.get(id)) {
            Some(number) => *number,
            None => start(self)?,
        };
        self.requests.extend(id.map(|id| (id, number)));
        self.requests
            .retain(|_, number| self.operations.get(&number.to_string()).is_some());
        self.operation_body(names, &number.to_string())
    }

    fn operation_body(&self, names: &Names, number: &str) -> Result<Value, Refusal> {
        let operation = self.operations.get(number).ok_or(NOT_FOUND)?;
        let failure = operation.failure.filter(|_| operation.has_ended);
        let mut body = json!({});
        let fields = if let Effect::WriteSpoke { .. } = operation.effect {
            json!({
                "name": format!("projects/{}/locations/{}/operations/operation-{number}", names.project, names.place),
                "done": operation.has_ended.then_some(true),
                "error": failure.map(|refusal| json!({"code": rpc_code(refusal).0, "message": MESSAGE})),
            })
        } else {
            json!({
                "name": format!("operation-{number}"),
                "status": if operation.has_ended { "DONE" } else { "RUNNING" },
                "httpErrorStatusCode": failure.map(|refusal| refusal.status),
                "error": failure.map(|refusal| json!({"errors": [{"code": refusal.code, "message": MESSAGE}]})),
            })
        };
        // A merge patch leaves out the fields that are null.
        json_patch::merge(&mut body, &fields);
        Ok(body)
    }
}
