//! Documents that a node keeps for itself, each at a path of its own.
//!
//! Damage that still parses would be believed, so each carries a checksum. All share one format number, so a file
//! of a later keelson is recognised without knowing its type.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Root;
use crate::base::{Digest, Document, Error, IoContext, Kind, Result};

const FORMAT: u32 = 1;
const CHECKSUM: &str = "checksum";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Care {
    /// No checksum: it lives in memory, or an operator may have to write it.
    Plain,
    Checked,
    /// Nothing else on the node could tell it, so it is also written to spare/ beside it.
    Spared,
}

impl Care {
    /// The first copy that is whole, as `parse` reads it. A damaged one counts as missing, but a later format is an
    /// error, and so is a file that cannot be read and has no other copy.
    pub fn read<T>(self, root: &Root, path: &str, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let mut unreadable = None;
        for place in self.places(path) {
            let outcome = match self.bytes_at(root, &place) {
                Ok(None) => continue,
                Ok(Some(bytes)) => {
                    refuse_later(&bytes, &place)?;
                    parse(&bytes).and_then(|read| self.verify(&bytes, &place).map(|()| read))
                }
                Err(error) => Err(unreadable.insert(error).clone()),
            };
            match outcome {
                Ok(read) => return Ok(Some(read)),
                Err(error) if error.kind == Kind::Invalid => return Err(error),
                Err(error) => tracing::debug!("{}", error.message),
            }
        }
        unreadable.map_or(Ok(None), Err)
    }

    /// Fails if a copy has a later format, or if there are copies and none can be read.
    pub fn check(self, root: &Root, path: &str) -> Result<()> {
        let (mut unreadable, mut has_copy) = (None, false);
        for place in self.places(path) {
            match self.bytes_at(root, &place) {
                Ok(None) => {}
                Ok(Some(bytes)) => has_copy = refuse_later(&bytes, &place).map(|()| true)?,
                Err(error) => unreadable = unreadable.or(Some(error)),
            }
        }
        unreadable.filter(|_| !has_copy).map_or(Ok(()), Err)
    }

    /// Never replaces what [`Self::check`] refuses. The spare comes first, so it is never the older of the two.
    pub fn write(self, root: &Root, path: &str, json: &[u8], mode: u32) -> Result<()> {
        self.check(root, path)?;
        let contents = match (self != Self::Plain).then(|| serde_json::from_slice::<Value>(json)) {
            Some(Ok(mut document)) if document.is_object() => {
                document[CHECKSUM] = Digest::of(document.to_string()).to_string().into();
                format!("{document:#}\n").into_bytes()
            }
            _ => json.to_vec(),
        };
        self.places(path).iter().rev().try_for_each(|place| root.write_if_different(place, &contents, mode))
    }

    /// A document with no checksum passes, so one that is edited by hand need only lose that line.
    fn verify(self, json: &[u8], place: &Path) -> Result<()> {
        if self == Self::Plain {
            return Ok(());
        }
        let mut document: Value = serde_json::from_slice(json).unwrap_or_default();
        match document.as_object_mut().and_then(|fields| fields.remove(CHECKSUM)) {
            Some(stated) if stated != Digest::of(document.to_string()).to_string() => {
                Err(Error::permanent(format!("{} does not match its checksum", place.display())))
            }
            _ => Ok(()),
        }
    }

    fn bytes_at(self, root: &Root, place: &Path) -> Result<Option<Vec<u8>>> {
        let real = root.follow(place);
        match std::fs::read(&real) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            // The disk has lost the bytes, which is damage like any other.
            Err(cause) if self != Self::Plain && cause.raw_os_error() == Some(Errno::EIO as i32) => Ok(None),
            outcome => outcome.map(Some).at("read", &real).map_err(|error| error.or_fix("make it a readable file")),
        }
    }

    fn places(self, path: &str) -> Vec<PathBuf> {
        let path = Path::new(path);
        let spare =
            path.file_name().filter(|_| self == Self::Spared).map(|name| path.with_file_name("spare").join(name));
        [path.to_owned()].into_iter().chain(spare).collect()
    }
}

/// identity.json and the records of volumes call their format `version`.
#[derive(Deserialize)]
struct Header {
    format: Option<u64>,
    version: Option<Value>,
}

/// Comes before the checksum, which a later format may compute in another way.
fn refuse_later(json: &[u8], place: &Path) -> Result<()> {
    let header = serde_json::from_slice::<Header>(json).ok();
    let stated = header.and_then(|header| header.format.or_else(|| header.version?.as_u64()));
    let Some(found) = stated.filter(|found| *found > FORMAT.into()) else { return Ok(()) };
    let (place, version) = (place.display(), env!("CARGO_PKG_VERSION"));
    Err(Error::invalid(format!("{place} has format {found}, and keelson {version} reads up to format {FORMAT}"))
        .fix("use the keelson that wrote it, or a later one"))
}

impl<T: Saved> Document for T {
    const FORMAT: u32 = FORMAT;
}

pub trait Saved: Serialize + DeserializeOwned {
    const PATH: &str;
    const MODE: u32 = 0o600;
    const CARE: Care = Care::Checked;

    /// A damaged one counts as missing, since all of them can be made again. One of a later format is an error.
    fn load(root: &Root) -> Result<Option<Self>> {
        Self::CARE.read(root, Self::PATH, |bytes| Self::from_json(bytes, Self::PATH))
    }

    /// [`Self::load`], with `None` for any error. Only for a reader that merely shows the value, or that comes after
    /// `node::check_saved`, which reports that error.
    fn peek(root: &Root) -> Option<Self> {
        Self::load(root).ok().flatten()
    }

    fn save(&self, root: &Root) -> Result<()> {
        Self::CARE.write(root, Self::PATH, &self.to_json()?, Self::MODE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_copy_is_written_while_one_has_a_later_format() {
        for later in ["/state/it.json", "/state/spare/it.json"] {
            let tree = tempfile::tempdir().unwrap();
            let root = Root::at(tree.path());
            root.write(later, br#"{"format": 2}"#, 0o600).unwrap();

            let refusal = Care::Spared.write(&root, "/state/it.json", br#"{"format": 1}"#, 0o600).unwrap_err();

            assert!(refusal.message.starts_with(&format!("{later} has format 2")), "{refusal}");
            let copies = ["/state/it.json", "/state/spare/it.json"].into_iter().filter_map(|path| root.text(path));
            assert_eq!(copies.collect::<Vec<_>>(), [r#"{"format": 2}"#]);
        }
    }

    #[test]
    fn no_changed_byte_is_believed_while_the_spare_is_whole() {
        let tree = tempfile::tempdir().unwrap();
        let (root, path) = (Root::at(tree.path()), "/state/it.json");
        Care::Spared.write(&root, path, br#"{"name": "node-1", "count": 17}"#, 0o600).unwrap();
        let whole = root.read(path).unwrap().unwrap();
        let parse = |bytes: &[u8]| {
            let read: Value = serde_json::from_slice(bytes).map_err(|_| Error::permanent("no JSON"))?;
            Ok((read["name"].clone(), read["count"].clone()))
        };

        for place in 0..whole.len() {
            let mut changed = whole.clone();
            changed[place] ^= 1;
            std::fs::write(root.locate(path), changed).unwrap();
            assert_eq!(Care::Spared.read(&root, path, parse), Ok(Some(("node-1".into(), 17.into()))), "byte {place}");
        }
    }
}
