//! Entries of `files` that not everybody may read. A revision lists them, and their contents are sealed.

use serde::{Deserialize, Serialize};

use super::Mode;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrivateFile {
    pub path: String,
    pub mode: Mode,
    /// Empty stands for every group.
    pub groups: Vec<String>,
    /// Its name in cluster.secrets, so that the recovery key can put it back there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Stands for the contents. Its key is sealed, so nobody can test a guess against it.
    pub mac: String,
}
