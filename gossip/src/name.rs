//! What may be written in a hosts file. Checked when publishing, when receiving and again when writing.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// One name that a node publishes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record {
    /// A host name.
    pub name: String,
    /// What it resolves to.
    pub address: IpAddr,
    /// Without a claim every live publisher of the name gets a line. With one, only the highest does.
    pub claim: Option<u64>,
}

impl Record {
    /// A record without a claim.
    pub fn new(name: impl Into<String>, address: IpAddr) -> Self {
        Self { name: name.into(), address, claim: None }
    }
}

pub(crate) fn is_valid(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    // A peer must not be able to redirect what a machine believes to be itself.
    let is_loopback =
        matches!(name, "localhost" | "localhost.localdomain" | "ip6-localhost") || name.ends_with(".localhost");
    name.len() <= 253 && name.split('.').all(is_label) && !is_loopback
}

/// The name as it travels: in lower case and without a final dot.
pub(crate) fn normalise(name: &str) -> Result<String> {
    let normal = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    if is_valid(&normal) {
        return Ok(normal);
    }
    let shown: String = name.chars().take(80).collect();
    Err(Error::Invalid(format!(
        "{shown:?} cannot be published as a host name; use letters, digits, '-' and '_', \
         at most 63 between dots and 253 in all, and not localhost"
    )))
}

/// `*.example` matches every name below `example`; any other pattern matches only itself.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => suffix.starts_with('.') && name.ends_with(suffix),
        None => pattern == name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_break_a_hosts_line_is_refused() {
        let long = "a".repeat(64);
        for name in ["", "a b", "a\nb", "a\tb", "a#b", "a\rb", "a..b", "-a", "é", "a\0", "LocalHost", "*.a", &long] {
            assert!(normalise(name).is_err(), "{name:?}");
        }
        assert_eq!(normalise("API.Internal.").unwrap(), "api.internal");
    }

    #[test]
    fn a_wildcard_stops_at_a_dot() {
        assert!(matches("*.internal.prod", "api.internal.prod"));
        assert!(!matches("*.internal.prod", "internal.prod"));
        assert!(!matches("*.internal.prod", "api.xinternal.prod"));
        assert!(!matches("*", "api"));
    }
}
