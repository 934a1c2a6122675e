//! The one way out of a node: HTTP through the configured proxy and CAs, with errors that
//! name their cause, and retries for what time can fix.

mod body;
mod bundle;
mod ecdsa;
mod failure;
mod http;
mod policy;
mod retry;
mod retry_after;
mod tls;
mod upload;

use std::sync::Once;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

pub use body::{Body, from_offset, range_from, read_json};
pub use bundle::{private_certificates, split_certificates};
pub use failure::{
    CLOCK_FIX, explain, explain_briefly, is_certificate_refused, is_transient_status, redact, status_error,
    status_error_and_reason,
};
pub use http::Http;
pub use policy::Policy;
pub use retry::{BRIEFLY, Backoff, Limit, retry};
pub use retry_after::server_time;
pub use tls::{crypto_provider, trusted_only_here};
pub use upload::Payload;

/// `base` with `path` added below it, every odd character escaped.
pub fn below(base: &Url, path: &str) -> Url {
    const ODD: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let mut url = base.clone();
    url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), utf8_percent_encode(path, ODD)));
    url
}

/// Readies the process for name lookups and TLS. May be called any number of times.
pub fn init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        pin_name_lookups();
        // Fails only if a provider is installed already, which serves as well.
        let _ = crypto_provider().install_default();
    });
}

/// A static glibc crashes when nsswitch.conf makes it load another glibc's module, such as
/// `myhostname` or `resolve`. These two are built in.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn pin_name_lookups() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: the declaration is that of glibc's <nss.h>, and both strings are static and end in NUL.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

#[cfg(not(target_env = "gnu"))]
fn pin_name_lookups() {}
