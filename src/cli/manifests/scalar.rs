//! Gives YAML scalars the types that kubectl gives them, which are mostly those of YAML 1.1.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// The value of an unquoted scalar without a tag.
pub(super) fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Value::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Value::Bool(false)
        }
        _ if is_not_finite(text) => {
            return Err(format!(
                "{text} is not a number that JSON can hold; quote it"
            ));
        }
        _ => number(text).unwrap_or_else(|| Value::from(text)),
    })
}

/// The value of a tagged scalar. `name` is what follows `!!`, if the tag is a standard one.
pub(super) fn tagged(name: Option<&str>, text: &str) -> Result<Value, String> {
    let fits: fn(&Value) -> bool = match name {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => Value::is_i64,
        Some("float") => Value::is_number,
        Some("binary") => {
            let encoded: String = text.split_whitespace().collect();
            let bytes = STANDARD
                .decode(encoded)
                .map_err(|_| "a !!binary value must be base64")?;
            return Ok(Value::String(String::from_utf8_lossy(&bytes).into_owned()));
        }
        _ => return Ok(Value::from(text)),
    };
    let value = plain(text)?;
    if fits(&value) {
        Ok(value)
    } else {
        Err(format!("\"{text}\" is not of the type that its tag names"))
    }
}

/// kubectl sends `1.0` and `1e3` as integers, so they are valid wherever one is.
pub(super) fn float(number: f64) -> Value {
    const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    if number.fract() == 0.0 && number.abs() < EXACT_BELOW {
        Value::from(number as i64)
    } else {
        Value::from(number)
    }
}

fn is_not_finite(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    matches!(unsigned, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN")
}

fn number(text: &str) -> Option<Value> {
    let digits = match text.chars().next()? {
        '0'..='9' | '+' | '-' => text.replace('_', ""),
        '.' => text.to_owned(),
        _ => return None,
    };
    integer(&digits).or_else(|| {
        digits
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
            .map(float)
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(Value::from(magnitude))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    // The expected values are what kubectl 1.34 makes of the same text.
    #[test]
    fn plain_scalars_are_typed_as_kubectl_types_them() {
        let texts =
            "yes No ON y ~ NULL 010 0o10 0X1f 0b11 1_000 +5 -0x10 08 1.0 1e3 .5 5. 4294967295";
        let values: Vec<Value> = texts.split(' ').map(|text| plain(text).unwrap()).collect();
        let expected =
            "[true,false,true,true,null,null,8,8,31,3,1000,5,-16,8,1,1000,0.5,5,4294967295]";
        assert_eq!(Value::Array(values).to_string(), expected);

        for text in "tRue 1:30 2001-01-01 10.0.0.1 _1 inf nan 1e999 0x + ._5 0x-1".split(' ') {
            assert_eq!(plain(text), Ok(json!(text)));
        }
        assert!(plain("-.inf").is_err());
    }

    #[test]
    fn a_tag_decides_the_type() {
        assert_eq!(tagged(Some("str"), "5"), Ok(json!("5")));
        assert_eq!(tagged(None, "5"), Ok(json!("5")));
        assert_eq!(tagged(Some("int"), "5"), Ok(json!(5)));
        assert_eq!(tagged(Some("binary"), "aGk="), Ok(json!("hi")));
        assert!(tagged(Some("int"), "five").is_err());
    }
}
