//! Documents that a node keeps for itself, each at a path of its own.

use super::Root;
use crate::base::{Document, Kind, Result};

pub trait Saved: Document {
    const PATH: &str;
    const MODE: u32 = 0o600;

    /// A damaged one counts as missing, since all of them can be made again. One of a later format is an error.
    fn load(root: &Root) -> Result<Option<Self>> {
        let Some(bytes) = root.read(Self::PATH)? else { return Ok(None) };
        match Self::from_json(&bytes, Self::PATH) {
            Ok(document) => Ok(Some(document)),
            Err(error) if error.kind == Kind::Invalid => Err(error),
            Err(error) => {
                tracing::warn!("{error}; it will be made again");
                Ok(None)
            }
        }
    }

    fn save(&self, root: &Root) -> Result<()> {
        root.write_if_different(Self::PATH, &self.to_json()?, Self::MODE)
    }
}
