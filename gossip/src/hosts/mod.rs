//! Keeps one block of a hosts file, between `# BEGIN keelson` and `# END keelson`.
//!
//! The file is changed in place, because containers bind-mount it: it keeps its inode, owner and mode.
//! It is never truncated first, and nothing above the first changed byte is written.

mod edit;

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

pub use self::edit::{addresses_of, conflicts, edit, listed};
use crate::{Error, Names, Result};

/// Far above any real hosts file, block lists included.
const MAX_SIZE: u64 = 64 << 20;

/// From the bytes of a hosts file to those that it should have.
pub type Edit<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

/// What [`update`] found and did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Outcome {
    /// False if the file was already right.
    pub written: bool,
    /// See [`conflicts`].
    pub conflicts: Vec<(String, IpAddr)>,
}

/// Makes the block list `names`. Writers that lock the file with `flock`, as this does, never disturb each other.
pub fn update(path: &Path, names: &Names) -> Result<Outcome> {
    rewrite(path, Some(names), &|old| edit(old, Some(names)))
        .map_err(|cause| Error::File { path: path.to_owned(), cause })
}

/// Changes a file that exists with the same care, by an edit of the caller's own.
pub fn update_with(path: &Path, edit: Edit<'_>) -> Result<()> {
    rewrite(path, None, edit).map(drop).map_err(|cause| Error::File { path: path.to_owned(), cause })
}

/// Takes the block out. Returns whether there was one.
pub fn remove(path: &Path) -> Result<bool> {
    match rewrite(path, None, &|old| edit(old, None)) {
        Ok(outcome) => Ok(outcome.written),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(Error::File { path: path.to_owned(), cause }),
    }
}

fn rewrite(path: &Path, names: Option<&Names>, edit: Edit<'_>) -> io::Result<Outcome> {
    for _ in 0..200 {
        let file = File::options().read(true).write(true).create(names.is_some()).mode(0o644).open(path)?;
        match file.try_lock() {
            Ok(()) => {
                if let Some(outcome) = rewrite_locked(&file, names, edit)? {
                    return Ok(outcome);
                }
            }
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
        drop(file);
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(io::Error::new(io::ErrorKind::ResourceBusy, "another program keeps it locked, or keeps writing to it"))
}

/// `None` if a program that takes no lock changed the file meanwhile.
fn rewrite_locked(file: &File, names: Option<&Names>, edit: Edit<'_>) -> io::Result<Option<Outcome>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_SIZE {
        return Err(io::Error::other(format!("it is not a regular file of at most {} MiB", MAX_SIZE >> 20)));
    }
    let mut old = Vec::new();
    file.take(MAX_SIZE).read_to_end(&mut old)?;
    let new = edit(&old);
    let conflicts = names.map(|names| conflicts(&old, names)).unwrap_or_default();
    let written = new != old;
    if written {
        let now = file.metadata()?;
        if now.len() != old.len() as u64 || now.modified()? != metadata.modified()? {
            return Ok(None);
        }
        overwrite(file, &old, new)?;
    }
    Ok(Some(Outcome { written, conflicts }))
}

/// Blank lines fill the difference in length, so the file is well formed after each step.
fn overwrite(file: &File, old: &[u8], mut new: Vec<u8>) -> io::Result<()> {
    let length = new.len();
    if length > old.len() {
        // Claim the space first: a full disk must fail before any line is touched.
        if let Err(cause) = file.write_all_at(&vec![b'\n'; length - old.len()], old.len() as u64) {
            file.set_len(old.len() as u64)?;
            return Err(cause);
        }
    }
    let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    new.resize(length.max(old.len()), b'\n');
    file.write_all_at(&new[same..], same as u64)?;
    // If somebody has appended meanwhile, the blank lines stay, and so does their line.
    if length < old.len() && file.metadata()?.len() == old.len() as u64 {
        file.set_len(length as u64)?;
    }
    Ok(())
}
