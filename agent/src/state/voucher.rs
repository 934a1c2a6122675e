//! A MAC by which masters know what one of them wrote, wherever it has been since.

use ring::hmac;

use crate::pki::Authority;

/// Its keys are derived from a CA's, which only masters hold. The first signs and any verifies.
pub struct Voucher(Vec<hmac::Key>);

impl Voucher {
    /// What is signed for one `purpose` counts for no other.
    pub fn new(authorities: &[Authority], purpose: &str) -> Self {
        let derive = |authority: &Authority| {
            let secret = hmac::Key::new(hmac::HMAC_SHA256, authority.key.expose().as_bytes());
            hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&secret, purpose.as_bytes()).as_ref())
        };
        Self(authorities.iter().map(derive).collect())
    }

    pub fn sign(&self, text: &str) -> String {
        self.0.first().map(|key| hex::encode(hmac::sign(key, text.as_bytes()))).unwrap_or_default()
    }

    pub fn verify(&self, text: &str, mac: &str) -> bool {
        hex::decode(mac).is_ok_and(|mac| self.0.iter().any(|key| hmac::verify(key, text.as_bytes(), &mac).is_ok()))
    }
}
