//! AWS's query protocol: a form goes in, XML comes out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::sandbox::web::Reply;

/// The one action that belongs to STS, whose envelopes differ from EC2's.
pub const ASSUME_ROLE: &str = "AssumeRoleWithWebIdentity";

/// The fields of a request.
#[derive(Clone, Debug)]
pub struct Form(BTreeMap<String, String>);

impl Form {
    pub(super) fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str)
    }

    /// The values of `field.1`, `field.2` and so on.
    pub fn list(&self, field: &str) -> Vec<&str> {
        (1_u32..)
            .map_while(|n| self.get(&format!("{field}.{n}")))
            .collect()
    }

    pub(super) fn require(&self, field: &str) -> Result<&str, Refusal> {
        self.get(field)
            .ok_or_else(|| Refusal::new("MissingParameter", format!("{field} is required")))
    }

    pub(super) fn tags(&self, field: &str) -> BTreeMap<String, String> {
        (1_u32..)
            .map_while(|n| {
                let key = self.get(&format!("{field}.{n}.Key"))?;
                let value = self.get(&format!("{field}.{n}.Value")).unwrap_or_default();
                Some((key.to_owned(), value.to_owned()))
            })
            .collect()
    }

    pub(super) fn filters(&self) -> Vec<(&str, Vec<&str>)> {
        (1_u32..)
            .map_while(|n| {
                let name = self.get(&format!("Filter.{n}.Name"))?;
                Some((name, self.list(&format!("Filter.{n}.Value"))))
            })
            .collect()
    }
}

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) code: &'static str,
    message: String,
}

impl Refusal {
    pub(super) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    pub(super) fn not_found(code: &'static str, id: &str) -> Self {
        Self::new(code, format!("The ID '{id}' does not exist"))
    }

    fn status(&self) -> u16 {
        match self.code {
            "AuthFailure" => 401,
            "UnauthorizedOperation" | "AccessDenied" => 403,
            "DryRunOperation" => 412,
            "InternalError" => 500,
            "RequestLimitExceeded" | "Unavailable" => 503,
            _ => 400,
        }
    }
}

/// Wraps the fields of an answer, or a refusal, as the action's service would.
pub(super) fn reply(action: &str, outcome: Result<Value, Refusal>) -> Reply {
    let request_id = format!("{:032x}", fastrand::u128(..));
    let (code, root, content) = match outcome {
        Ok(fields) if action == ASSUME_ROLE => {
            let content = json!({"AssumeRoleWithWebIdentityResult": fields});
            (200, format!("{action}Response"), content)
        }
        Ok(mut fields) => {
            fields["requestId"] = json!(request_id);
            (200, format!("{action}Response"), fields)
        }
        Err(refusal) => {
            let error = json!({"Code": refusal.code, "Message": refusal.message});
            let (root, content) = if action == ASSUME_ROLE {
                (
                    "ErrorResponse",
                    json!({"Error": error, "RequestId": request_id}),
                )
            } else {
                (
                    "Response",
                    json!({"Errors": {"Error": error}, "RequestID": request_id}),
                )
            };
            (refusal.status(), root.to_owned(), content)
        }
    };
    Reply::new(code, element(&root, &content))
}

/// Null is left out, and the entries of a list are `item`s.
fn element(name: &str, value: &Value) -> String {
    let content: String = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| element(key, field))
            .collect(),
        Value::Array(entries) => entries.iter().map(|entry| element("item", entry)).collect(),
        Value::String(text) => text
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;"),
        scalar => scalar.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_tags_and_filters_are_read_by_their_numbers() {
        let form = Form::parse(
            b"Id.2=b&Id.1=a&Tag.1.Key=managed-by&Tag.1.Value=x%2Fy&Filter.1.Name=vpc-id&Filter.1.Value.1=v",
        );
        assert_eq!(form.list("Id"), ["a", "b"]);
        assert_eq!(form.tags("Tag")["managed-by"], "x/y");
        assert_eq!(form.filters(), [("vpc-id", vec!["v"])]);
    }

    #[test]
    fn xml_escapes_text_and_leaves_out_null() {
        let xml = element("set", &json!([{"gone": null, "name": "a<b"}, 7]));
        assert_eq!(
            xml,
            "<set><item><name>a&lt;b</name></item><item>7</item></set>"
        );
    }
}
