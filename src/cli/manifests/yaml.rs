//! YAML as serde-saphyr hands it over: aliases are expanded, and keys are still in their order.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

pub(super) struct Located {
    pub(super) line: usize,
    pub(super) yaml: Yaml,
}

pub(super) enum Yaml {
    Scalar(Value),
    /// An unquoted `<<`, which is special only as a key.
    MergeKey,
    Sequence(Box<[Located]>),
    Mapping(Box<[(Located, Located)]>),
}

impl<'de> Deserialize<'de> for Located {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Yaml>::deserialize(deserializer)?;
        let yaml = match value {
            // Quotes would make the span longer.
            Yaml::Scalar(text) if text == "<<" && defined.span().len() == 2 => Yaml::MergeKey,
            other => other,
        };
        Ok(Self {
            line: defined.line() as usize,
            yaml,
        })
    }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(value.into()))
    }

    /// kubectl sends `1.0` and `1e3` as integers, so they are valid wherever one is.
    fn visit_f64<E>(self, value: f64) -> Result<Yaml, E> {
        const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        if value.fract() == 0.0 && value.abs() < EXACT_BELOW {
            return Ok(Yaml::Scalar((value as i64).into()));
        }
        Ok(Yaml::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Yaml, A::Error> {
        let items = std::iter::from_fn(|| access.next_element().transpose());
        items.collect::<Result<_, _>>().map(Yaml::Sequence)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Yaml, A::Error> {
        let entries = std::iter::from_fn(|| access.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Yaml::Mapping)
    }
}
