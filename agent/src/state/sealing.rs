//! Encryption in the age format, which the standard `age` tool opens.
#![expect(deprecated, reason = "the age tool of today's distributions opens only X25519, not the post-quantum keys")]

use std::io::{Read, Write};

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use zeroize::Zeroizing;

use crate::base::{Error, Result, Secret};

pub fn new_key() -> Secret {
    Secret::new(Identity::generate().to_string().expose_secret())
}

pub fn recipient_of(key: &Secret) -> Result<String> {
    Ok(identity(key)?.to_public().to_string())
}

pub fn seal(recipients: &[String], plain: &[u8]) -> Result<Vec<u8>> {
    let failure = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot seal the secrets: {cause}")).fix("restore cluster.secrets")
    };
    let recipients: Vec<Recipient> =
        recipients.iter().map(|text| text.parse()).collect::<Result<_, _>>().map_err(|cause| failure(&cause))?;
    let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|recipient| recipient as _))
        .map_err(|cause| failure(&cause))?;
    let written = encryptor.wrap_output(Vec::new()).and_then(|mut writer| {
        writer.write_all(plain)?;
        writer.finish()
    });
    written.map_err(|cause| failure(&cause))
}

pub fn unseal(keys: &[Secret], sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
    let failure = |cause: &dyn std::fmt::Display| {
        Error::lasting(format!("cannot unseal the revision's secrets: {cause}"))
            .fix("make this node's user-data again, from the cluster.secrets that published the revision")
    };
    let identities = keys.iter().map(identity).collect::<Result<Vec<_>>>()?;
    let mut reader = age::Decryptor::new_buffered(sealed)
        .and_then(|decryptor| decryptor.decrypt(identities.iter().map(|identity| identity as _)))
        .map_err(|cause| failure(&cause))?;
    let mut plain = Zeroizing::new(Vec::with_capacity(sealed.len()));
    reader.read_to_end(&mut plain).map_err(|cause| failure(&cause))?;
    Ok(plain)
}

fn identity(key: &Secret) -> Result<Identity> {
    key.expose().parse().map_err(|_| {
        Error::invalid("a sealing key is damaged").fix("restore cluster.secrets, and make user-data again")
    })
}
