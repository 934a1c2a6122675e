//! Keys and certificates. The shared [`Key`] admits a machine to the conversation;
//! a [`Certificate`] says which names it may speak for.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::wire::{self, Blob};
use crate::{Error, Result, name};

const CERTIFICATE_FORMAT: u8 = 1;
const CERTIFICATE_CONTEXT: &[u8] = b"keelson-gossip certificate\0";

/// Whose records a node believes.
#[derive(Debug, Clone)]
pub enum Trust {
    /// Whoever holds the gossip key may publish any name.
    SharedKey,
    /// Records are signed, and a node may publish only what its certificate allows.
    Certified {
        /// A certificate from any of these is accepted.
        authorities: Vec<PublicKey>,
        /// Signs this node's records.
        key: NodeKey,
        /// Certifies `key` under this node's name.
        certificate: Certificate,
    },
    /// Follows a certified cluster without being a member of it, as a bastion does. Publishes nothing.
    Observer {
        /// A certificate from any of these is accepted.
        authorities: Vec<PublicKey>,
    },
}

macro_rules! secret {
    ($(#[$doc:meta])* $type:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq)]
        pub struct $type(pub(crate) [u8; 32]);

        impl $type {
            /// A new one, from the system's random source.
            pub fn generate() -> Self {
                Self(random())
            }

            /// Reads 32 bytes in base64. Surrounding space, quotes and a byte order mark are ignored.
            pub fn from_base64(text: &str) -> Result<Self> {
                decode_32($what, text).map(Self)
            }

            /// The secret itself: keep it out of logs.
            pub fn to_base64(&self) -> String {
                STANDARD.encode(self.0)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!(stringify!($type), "(secret)"))
            }
        }
    };
}

secret!(
    /// The shared key that seals all traffic.
    Key, "gossip key"
);
secret!(
    /// The Ed25519 key that certifies nodes.
    Authority, "gossip authority"
);
secret!(
    /// The Ed25519 key with which one node signs its records.
    NodeKey, "gossip node key"
);

impl Authority {
    /// What nodes need in order to check its certificates.
    pub fn public(&self) -> PublicKey {
        PublicKey::of(&self.0)
    }

    /// Vouches that the holder of `key` is `subject`.
    pub fn certify(&self, key: &PublicKey, subject: Subject) -> Certificate {
        let mut certificate =
            Certificate { format: CERTIFICATE_FORMAT, key: *key, subject, signature: Blob::default() };
        certificate.signature = sign(&self.0, &certificate.signed_part());
        certificate
    }
}

impl NodeKey {
    /// What an [`Authority`] certifies.
    pub fn public(&self) -> PublicKey {
        PublicKey::of(&self.0)
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Blob {
        sign(&self.0, message)
    }
}

/// The public half of an [`Authority`] or a [`NodeKey`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// Reads 32 bytes in base64.
    pub fn from_base64(text: &str) -> Result<Self> {
        decode_32("gossip public key", text).map(Self)
    }

    /// The form that [`PublicKey::from_base64`] reads.
    pub fn to_base64(&self) -> String {
        STANDARD.encode(self.0)
    }

    fn of(seed: &[u8; 32]) -> Self {
        let mut key = [0; 32];
        key.copy_from_slice(pair(seed).public_key().as_ref());
        Self(key)
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

/// What a certificate says of a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// The node's name, which it may always publish.
    pub name: String,
    /// Shown in the member list; gossip attaches no meaning to it.
    pub role: String,
    /// Further names that it may publish: exact ones, or patterns like `*.internal.example`.
    pub may_publish: Vec<String>,
    /// Higher in a later certificate for the name. It only decides between two nodes that run under one
    /// name at the same time, so a wrong clock at the issuer never locks a replacement out.
    pub generation: u64,
}

impl Subject {
    pub(crate) fn permits(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            || self.may_publish.iter().any(|pattern| name::matches(&pattern.to_ascii_lowercase(), name))
    }
}

/// An [`Authority`]'s word on a node's key. It rides with every record set, so it is small, and not X.509.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    format: u8,
    key: PublicKey,
    subject: Subject,
    signature: Blob,
}

impl Certificate {
    /// Reads a certificate, without checking who signed it.
    pub fn from_base64(text: &str) -> Result<Self> {
        decode(text)
            .and_then(|bytes| wire::decode::<Self>(&bytes).ok())
            .filter(|certificate| certificate.format == CERTIFICATE_FORMAT)
            .ok_or_else(|| Error::Invalid("the gossip certificate is damaged or too new; have it issued again".into()))
    }

    /// The form that [`Certificate::from_base64`] reads.
    pub fn to_base64(&self) -> String {
        STANDARD.encode(wire::encode(self))
    }

    /// The key that it certifies.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// What it says of that key's holder.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Whether one of `authorities` signed it.
    pub fn is_from(&self, authorities: &[PublicKey]) -> bool {
        let signed = self.signed_part();
        self.format == CERTIFICATE_FORMAT && authorities.iter().any(|key| key.has_signed(&signed, &self.signature))
    }

    fn signed_part(&self) -> Vec<u8> {
        [CERTIFICATE_CONTEXT, &wire::encode(&(self.format, &self.key, &self.subject))].concat()
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel provides random bytes");
    bytes
}

fn pair(seed: &[u8; 32]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed")
}

fn sign(seed: &[u8; 32], message: &[u8]) -> Blob {
    pair(seed).sign(message).as_ref().into()
}

fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\''))).ok()
}

fn decode_32(what: &str, text: &str) -> Result<[u8; 32]> {
    let bytes = decode(text)
        .ok_or_else(|| Error::Invalid(format!("the {what} is not base64; it must be 32 bytes in base64")))?;
    let length = bytes.len();
    bytes
        .try_into()
        .map_err(|_| Error::Invalid(format!("the {what} has {length} bytes; it must be 32 bytes in base64")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_as_people_save_it_and_is_never_shown() {
        let key = Key::generate();
        let text = key.to_base64();
        assert_eq!(Key::from_base64(&format!("\u{feff}\"{text}\" \r\n")).unwrap(), key);
        assert_eq!(format!("{key:?}"), "Key(secret)");
        let error = Key::from_base64(&text[..24]).unwrap_err().to_string();
        assert!(error.contains("18 bytes") && !error.contains(&text[..24]), "{error}");
    }

    #[test]
    fn a_certificate_holds_only_as_its_authority_wrote_it() {
        let authority = Authority::generate();
        let subject = Subject { name: "w1".into(), role: "worker".into(), may_publish: vec![], generation: 1 };
        let issued = authority.certify(&NodeKey::generate().public(), subject);
        let mut certificate = Certificate::from_base64(&issued.to_base64()).unwrap();
        assert!(certificate.is_from(&[Authority::generate().public(), authority.public()]));
        assert!(!certificate.is_from(&[Authority::generate().public()]));
        certificate.subject.role = "control-plane".into();
        assert!(!certificate.is_from(&[authority.public()]));
    }
}
