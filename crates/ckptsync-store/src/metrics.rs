//! A checkpoint's metrics, and their JSON form.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Metric values by name. They may be NaN or infinite.
pub type Metrics = BTreeMap<String, f64>;

/// Metrics as valid JSON, which has no NaN: such values become `"NaN"`, `"Infinity"` and
/// `"-Infinity"`.
#[derive(Clone, Debug, Default)]
pub struct MetricsJson(pub Metrics);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Value {
    Finite(f64),
    Named(Named),
}

#[derive(Serialize, Deserialize)]
enum Named {
    NaN,
    Infinity,
    #[serde(rename = "-Infinity")]
    NegativeInfinity,
}

impl Serialize for MetricsJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = |number: f64| match number {
            f64::INFINITY => Value::Named(Named::Infinity),
            f64::NEG_INFINITY => Value::Named(Named::NegativeInfinity),
            _ if number.is_nan() => Value::Named(Named::NaN),
            _ => Value::Finite(number),
        };
        serializer.collect_map(self.0.iter().map(|(name, &number)| (name, value(number))))
    }
}

impl<'de> Deserialize<'de> for MetricsJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = |value| match value {
            Value::Finite(number) => number,
            Value::Named(Named::NaN) => f64::NAN,
            Value::Named(Named::Infinity) => f64::INFINITY,
            Value::Named(Named::NegativeInfinity) => f64::NEG_INFINITY,
        };
        let values = BTreeMap::<String, Value>::deserialize(deserializer)?;
        Ok(Self(
            values
                .into_iter()
                .map(|(name, value)| (name, number(value)))
                .collect(),
        ))
    }
}
