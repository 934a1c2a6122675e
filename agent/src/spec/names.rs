//! The syntax of names that reach certificates, units, hosts lines and the Kubernetes API.

/// A DNS label: 1 to 63 lower-case letters, digits and inner hyphens.
pub fn is_label(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

/// DNS labels with dots between, 253 characters at most.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_word(text: &str, anywhere: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= 63
        && bytes.first().is_some_and(anywhere)
        && bytes.last().is_some_and(anywhere)
        && bytes.iter().all(|byte| anywhere(byte) || inside.contains(byte))
}
