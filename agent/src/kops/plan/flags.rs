//! A component's flags, from its settings by the table in flags.txt.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kops::field::Field;

#[derive(Default)]
pub struct Flags(BTreeMap<&'static str, Vec<String>>);

impl Flags {
    pub fn read(component: &str, settings: &Field<'_>) -> Self {
        let section = include_str!("flags.txt").split_once(&format!("[{component}]")).unwrap_or_default().1;
        let mut flags = Self::default();
        for row in section.split_whitespace().take_while(|word| !word.starts_with('[')) {
            let (row, omitted) = row.split_once('!').unwrap_or((row, ""));
            let (row, kind) = row.split_once(':').unwrap_or((row, ""));
            let (flag, key) = row.split_once('=').map_or((row, row.replace('-', "")), |(flag, key)| (flag, key.into()));
            let field = settings.get(&key);
            let values = match field.peek() {
                Value::Array(_) if kind == "each" => field.texts(),
                Value::Array(_) => vec![field.texts().join(",")],
                Value::Object(_) => vec![pairs(&field).join(",")],
                _ if kind == "quantity" => vec![plain_number(&field)],
                _ => vec![field.text()],
            };
            // An empty --resolv-conf turns off what pods inherit from the host.
            let is_meant =
                |value: &String| *value != omitted && !value.is_empty() || flag == "resolv-conf" && field.is_set();
            values.into_iter().filter(is_meant).for_each(|value| flags.add(flag, value));
        }
        flags
    }

    pub fn get(&self, flag: &str) -> Option<&str> {
        self.0.get(flag)?.last().map(String::as_str)
    }

    pub fn add(&mut self, flag: &'static str, value: impl Into<String>) {
        self.0.entry(flag).or_default().push(value.into());
    }

    pub fn set(&mut self, flag: &'static str, value: impl Into<String>) {
        self.0.insert(flag, vec![value.into()]);
    }

    pub fn set_default(&mut self, flag: &'static str, value: impl Into<String>) {
        self.0.entry(flag).or_insert_with(|| vec![value.into()]);
    }

    pub fn take(&mut self, flag: &str) -> Option<String> {
        self.0.remove(flag)?.pop()
    }

    /// Sorted.
    pub fn words(&self) -> Vec<String> {
        let words =
            self.0.iter().flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")));
        let mut words: Vec<_> = words.collect();
        words.sort();
        words
    }
}

/// A map as sorted `KEY=VALUE`.
pub fn pairs(map: &Field<'_>) -> Vec<String> {
    let mut pairs: Vec<_> = map.entries().iter().map(|(key, value)| format!("{key}={}", value.text())).collect();
    pairs.sort();
    pairs
}

/// Kubernetes writes 0.1 as `100m`, which no flag takes.
pub fn plain_number(quantity: &Field<'_>) -> String {
    let text = quantity.text();
    let scaled = [("n", "e-9"), ("u", "e-6"), ("m", "e-3"), ("k", "e3"), ("M", "e6"), ("G", "e9")]
        .into_iter()
        .find_map(|(suffix, exponent)| Some(text.strip_suffix(suffix)?.to_owned() + exponent));
    match scaled.as_ref().unwrap_or(&text).parse::<f64>() {
        Ok(number) if number.is_finite() => return number.to_string(),
        _ if text.is_empty() => {}
        _ => quantity.refuse("is not a decimal quantity"),
    }
    text
}

/// For a variable that systemd splits into words.
pub fn joined(words: &[String]) -> String {
    let quoted = |word: &String| match word.contains(|c: char| c.is_whitespace() || "\"'\\".contains(c)) {
        true => format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"")),
        false => word.clone(),
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// A server's key is ECDSA, so clients of TLS 1.2 need a suite for that.
pub fn check_cipher_suites(settings: &Field<'_>) {
    let suites = settings.get("tlsCipherSuites");
    let names = suites.texts().concat();
    if names.contains("_RSA_") && !names.contains("_ECDSA_") {
        suites.refuse("has only suites for RSA keys, and keelson's are ECDSA");
    }
}
