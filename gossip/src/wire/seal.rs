//! ChaCha20-Poly1305 under a key ring: the first key seals, and any opens.
//!
//! Working keys are derived from the gossip key, the cluster's name and the use, so two clusters
//! stay apart even if somebody gave them one key.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};

use super::{MAX_DATAGRAM, Refusal, VERSION};
use crate::{Error, Key};

pub const TAG: usize = 16;
/// The version, the sender's run and its count of datagrams. The last two are the nonce.
const HEADER: usize = 1 + 8 + 4;
/// Each key costs one more attempt at every forged datagram.
const MAX_KEYS: usize = 8;

#[derive(Clone)]
pub struct KeyRing {
    roots: Vec<Prk>,
    datagrams: Cipher,
}

/// Tells one datagram from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Serial {
    pub run: u64,
    pub number: u32,
}

impl KeyRing {
    pub fn new(cluster: &str, keys: &[Key]) -> crate::Result<Self> {
        if !(1..=MAX_KEYS).contains(&keys.len()) {
            return Err(Error::Invalid(format!("there are {} gossip keys; give 1 to {MAX_KEYS}", keys.len())));
        }
        let salt = Salt::new(HKDF_SHA256, cluster.as_bytes());
        let roots: Vec<Prk> = keys.iter().map(|key| salt.extract(&key.0)).collect();
        Ok(Self { datagrams: Cipher::derive(&roots, &[b"keelson-gossip 1 datagram"]), roots })
    }

    pub fn seal(&self, serial: Serial, plain: &[u8]) -> Vec<u8> {
        let nonce = nonce(serial);
        [&[VERSION], nonce.as_slice(), &self.datagrams.seal(nonce, plain)].concat()
    }

    pub fn open(&self, datagram: &[u8]) -> Result<(Serial, Vec<u8>), Refusal> {
        if datagram.len() > MAX_DATAGRAM {
            return Err(Refusal::Oversized);
        }
        let Some((&[VERSION, a, b, c, d, e, f, g, h, ref number @ ..], sealed)) =
            datagram.split_first_chunk::<HEADER>()
        else {
            return Err(Refusal::Garbage);
        };
        let serial = Serial { run: u64::from_be_bytes([a, b, c, d, e, f, g, h]), number: u32::from_be_bytes(*number) };
        Ok((serial, self.datagrams.open(nonce(serial), sealed)?))
    }

    /// One direction of one connection. Both ends chose a random salt, so a recording of it opens nowhere else.
    pub fn stream(&self, sender_salt: &[u8; 16], receiver_salt: &[u8; 16], sender_dialled: bool) -> Stream {
        let info: [&[u8]; 4] = [b"keelson-gossip 1 stream", &[sender_dialled.into()], sender_salt, receiver_salt];
        Stream { cipher: Cipher::derive(&self.roots, &info), count: 0 }
    }
}

pub struct Stream {
    cipher: Cipher,
    count: u32,
}

impl Stream {
    pub fn seal(&mut self, plain: &[u8]) -> Vec<u8> {
        let nonce = self.next_nonce();
        self.cipher.seal(nonce, plain)
    }

    pub fn open(&mut self, sealed: &[u8]) -> Result<Vec<u8>, Refusal> {
        let nonce = self.next_nonce();
        self.cipher.open(nonce, sealed)
    }

    fn next_nonce(&mut self) -> [u8; 12] {
        self.count += 1;
        nonce(Serial { run: 0, number: self.count })
    }
}

fn nonce(serial: Serial) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&serial.run.to_be_bytes());
    nonce[8..].copy_from_slice(&serial.number.to_be_bytes());
    nonce
}

/// Never empty.
#[derive(Clone)]
struct Cipher(Vec<LessSafeKey>);

impl Cipher {
    fn derive(roots: &[Prk], info: &[&[u8]]) -> Self {
        let key = |root: &Prk| UnboundKey::from(root.expand(info, &CHACHA20_POLY1305).expect("HKDF yields 32 bytes"));
        Self(roots.iter().map(key).map(LessSafeKey::new).collect())
    }

    fn seal(&self, nonce: [u8; 12], plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(plain.len() + TAG);
        sealed.extend_from_slice(plain);
        self.0[0]
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .expect("a frame is far below the cipher's limit");
        sealed
    }

    fn open(&self, nonce: [u8; 12], sealed: &[u8]) -> Result<Vec<u8>, Refusal> {
        let length = sealed.len().checked_sub(TAG).ok_or(Refusal::Garbage)?;
        let open = |key: &LessSafeKey| {
            let mut plain = sealed.to_vec();
            key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut plain).ok()?;
            plain.truncate(length);
            Some(plain)
        };
        self.0.iter().find_map(open).ok_or(Refusal::WrongKey)
    }
}
