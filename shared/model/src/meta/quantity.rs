//! Kubernetes' quantities as whole numbers of thousandths, so that splitting and summing them loses nothing.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// The largest quantity that Kubernetes accepts.
const LARGEST: i128 = i64::MAX as i128 * Quantity::ONE.0;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// A non-negative amount, in thousandths. An amount with more precision is rounded up, as in Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(pub i128);

/// Amounts by resource name, such as `pods` or `limits.cpu`.
pub type Amounts = BTreeMap<String, Quantity>;

impl Quantity {
    /// The quantity 1, which is 1000 thousandths.
    pub const ONE: Self = Self(1000);

    /// Reads a JSON string or number.
    pub fn of(value: &Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

/// Reads `pods=3,limits.cpu=500m`, the form used in annotations and in Kubernetes' "exceeded quota" errors.
pub fn parse_amounts(text: &str) -> Result<Amounts, String> {
    let entry = |entry: &str| {
        let (resource, amount) =
            entry.split_once('=').ok_or_else(|| format!("{entry:?} is not like pods=3 or limits.cpu=500m"))?;
        Ok((resource.trim().into(), amount.trim().parse()?))
    };
    text.split(',').filter(|entry| !entry.trim().is_empty()).map(entry).collect()
}

fn thousandths(text: &str) -> Option<i128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
    if let Some(power) = BINARY.iter().position(|binary| *binary == suffix) {
        digits = digits.checked_mul(1 << (10 * (power + 1)))?;
    } else if let Some((_, power)) = DECIMAL.iter().find(|(decimal, _)| *decimal == suffix) {
        exponent += power;
    } else {
        exponent += i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?);
    }
    let scale = 10i128.checked_pow(exponent.unsigned_abs())?;
    if exponent < 0 { Some(digits.checked_add(scale - 1)? / scale) } else { digits.checked_mul(scale) }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        thousandths(text).filter(|amount| *amount <= LARGEST).map(Self).ok_or_else(|| {
            format!("{:?} is not a quantity from 0 to under 8Ei: write it like 4, 500m or 2Gi", format!("{text:.60}"))
        })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % Self::ONE.0 != 0 {
            return write!(f, "{}m", self.0);
        }
        let whole = self.0 / Self::ONE.0;
        let binary = BINARY.iter().zip(1..).skip(1).map(|(suffix, power)| (1i128 << (10 * power), *suffix));
        let decimal = DECIMAL.iter().filter(|(_, power)| *power >= 6);
        let decimal = decimal.map(|(suffix, power)| (10i128.pow(power.unsigned_abs()), *suffix));
        let fitting = binary.chain(decimal).filter(|(unit, _)| whole > 0 && whole % unit == 0);
        let (unit, suffix) = fitting.max().unwrap_or((1, ""));
        write!(f, "{}{suffix}", whole / unit)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Self(self.0.min(LARGEST)))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string"})
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let cases = [
            ("0.1", 100, "100m"),
            ("1500m", 1500, "1500m"),
            ("1.5Gi", 1_610_612_736_000, "1536Mi"),
            ("1G", 1_000_000_000_000, "1G"),
            ("1e3", 1_000_000, "1000"),
            ("1E", 1_000_000_000_000_000_000_000, "1E"),
            ("9007199254740993", 9_007_199_254_740_993_000, "9007199254740993"),
            ("1u", 1, "1m"),
            (".5", 500, "500m"),
            ("0", 0, "0"),
        ];
        for (text, amount, printed) in cases {
            assert_eq!(text.parse(), Ok(Quantity(amount)), "{text}");
            assert_eq!(Quantity(amount).to_string(), printed);
        }
        for text in ["", "-1", "1,5", "1 Gi", "1GB", "1.2.3", "Gi", "1e99", "9Ei", "1e"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn printing_loses_nothing(amount in 0..1i128 << 30, unit in prop::sample::select(vec![1, 1000, 1000 << 20, 1000 << 30, 1_000_000_000])) {
            prop_assert_eq!(Quantity(amount * unit).to_string().parse(), Ok(Quantity(amount * unit)));
        }
    }
}
