//! The file in the state folder: a line that names its format, then the node's memory in postcard.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::protocol::Memory;
use crate::{Error, Result, wire};

const NAME: &str = "gossip.state";
const FORMAT: &[u8] = b"keelson-gossip state 1\n";

/// The file only saves time, so one that cannot be read is no reason not to start.
pub fn load(folder: &Path) -> Memory {
    let path = folder.join(NAME);
    let cause = match fs::read(&path) {
        Ok(bytes) => match bytes.strip_prefix(FORMAT).map(wire::decode) {
            Some(Ok(memory)) => return memory,
            _ => "it is damaged, or from a later release".to_owned(),
        },
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Memory::default(),
        Err(cause) => cause.to_string(),
    };
    tracing::warn!("cannot read {}: {cause}; starting from the seeds alone", path.display());
    Memory::default()
}

pub fn store(folder: &Path, memory: &Memory) -> Result<()> {
    let (path, temporary) = (folder.join(NAME), folder.join(format!("{NAME}.new")));
    let write = || {
        fs::create_dir_all(folder)?;
        let mut file = File::create(&temporary)?;
        file.write_all(&[FORMAT, &wire::encode(memory)].concat())?;
        file.sync_all()?;
        fs::rename(&temporary, &path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::File { path: path.clone(), cause })
}
