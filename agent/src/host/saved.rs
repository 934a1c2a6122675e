//! Documents that a node keeps for itself, each at a path of its own.
//!
//! Damage that still parses would be believed, so each carries a checksum.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Root;
use crate::base::{Digest, Document, Error, Kind, Result};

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
    /// The first copy that is whole, as `parse` reads it. Only an `Invalid` error ends the search.
    pub fn read<T>(self, root: &Root, path: &str, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        for place in self.places(path) {
            let outcome = match root.read(&place) {
                Ok(None) => continue,
                Ok(Some(bytes)) => parse(&bytes).and_then(|read| verify(&bytes, &place).map(|()| read)),
                Err(error) if self == Self::Plain || !nix::unistd::geteuid().is_root() => return Err(error),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(read) => return Ok(Some(read)),
                Err(error) if error.kind == Kind::Invalid => return Err(error),
                Err(error) => tracing::debug!("{}; it will be made again", error.message),
            }
        }
        Ok(None)
    }

    /// The spare comes first, so it is never the older of the two.
    pub fn write(self, root: &Root, path: &str, json: &[u8], mode: u32) -> Result<()> {
        let contents = match serde_json::from_slice::<Value>(json) {
            Ok(mut document) if self != Self::Plain && document.is_object() => {
                document[CHECKSUM] = Digest::of(document.to_string()).to_string().into();
                format!("{document:#}\n").into_bytes()
            }
            _ => json.to_vec(),
        };
        self.places(path).iter().rev().try_for_each(|place| root.write_if_different(place, &contents, mode))
    }

    fn places(self, path: &str) -> Vec<PathBuf> {
        let path = Path::new(path);
        let spare =
            path.file_name().filter(|_| self == Self::Spared).map(|name| path.with_file_name("spare").join(name));
        [path.to_owned()].into_iter().chain(spare).collect()
    }
}

/// A document with no checksum passes, so one that is edited by hand need only lose that line.
fn verify(json: &[u8], place: &Path) -> Result<()> {
    let mut document: Value = serde_json::from_slice(json).unwrap_or_default();
    match document.as_object_mut().and_then(|fields| fields.remove(CHECKSUM)) {
        Some(stated) if stated != Digest::of(document.to_string()).to_string() => {
            Err(Error::lasting(format!("{} does not match its checksum", place.display())))
        }
        _ => Ok(()),
    }
}

pub trait Saved: Document {
    const PATH: &str;
    const MODE: u32 = 0o600;
    const CARE: Care = Care::Checked;

    /// A damaged one counts as missing, since all of them can be made again. One of a later format is an error.
    fn load(root: &Root) -> Result<Option<Self>> {
        Self::CARE.read(root, Self::PATH, |bytes| Self::from_json(bytes, Self::PATH))
    }

    fn save(&self, root: &Root) -> Result<()> {
        Self::CARE.write(root, Self::PATH, &self.to_json()?, Self::MODE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_byte_is_believed_while_the_spare_is_whole() {
        let tree = tempfile::tempdir().unwrap();
        let (root, path) = (Root::at(tree.path()), "/state/it.json");
        Care::Spared.write(&root, path, br#"{"name": "node-1", "count": 17}"#, 0o600).unwrap();
        let whole = root.read(path).unwrap().unwrap();
        let parse = |bytes: &[u8]| {
            let read: Value = serde_json::from_slice(bytes).map_err(|_| Error::lasting("no JSON"))?;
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
