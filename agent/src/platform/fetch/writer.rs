//! A file that is hashed, and sent on to the disk, while it is being written.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};
use sha2::{Digest as _, Sha256};

use crate::base::Digest;

/// Large enough that system calls cost little, small enough to stay in the processor's cache.
pub const BUFFER: usize = 128 << 10;

const WRITE_BEHIND: u64 = 4 << 20;

pub struct Writer {
    file: File,
    hasher: Sha256,
    length: u64,
    /// How much the disk has been told to write. `None` for a file that need never reach it.
    flushed: Option<u64>,
}

impl Writer {
    /// Carries on after whatever the file holds. `is_kept` tells whether it will be sealed.
    pub fn open(path: &Path, is_kept: bool) -> io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let (mut hasher, mut length) = (Sha256::new(), 0);
        if file.metadata()?.len() > 0 {
            let mut buffer = vec![0; BUFFER];
            while let count @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
                length += count as u64;
            }
        }
        Ok(Self { file, hasher, length, flushed: is_kept.then_some(0) })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn digest(&self) -> Digest {
        Digest(self.hasher.clone().finalize().into())
    }

    /// Finds room for the whole file at once, which halves the kernel's work for each write. It is only a hint.
    pub fn reserve(&mut self, total: u64) -> io::Result<()> {
        let is_worth_it = total > self.length + WRITE_BEHIND;
        if is_worth_it && fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, total.cast_signed()).is_err() {
            // What it did get may be all that the disk had left.
            return self.release();
        }
        Ok(())
    }

    /// Gives back the room that is reserved and not written.
    pub fn release(&self) -> io::Result<()> {
        self.file.set_len(self.length)
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        if let Some(flushed) = self.flushed.filter(|flushed| self.length - flushed >= WRITE_BEHIND) {
            self.write_behind(flushed);
        }
        Ok(())
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.file.set_len(0)?;
        (self.hasher, self.length, self.flushed) = (Sha256::new(), 0, self.flushed.and(Some(0)));
        Ok(())
    }

    /// Gives the file its mode and closes it. It is durable only once it is synced.
    pub fn seal(mut self, mode: u32) -> io::Result<()> {
        self.write_behind(self.flushed.unwrap_or(0));
        self.file.set_permissions(Permissions::from_mode(mode))?;
        // File times are coarse. In the past, this one differs from that of any later write.
        self.file.set_modified(SystemTime::now() - Duration::from_secs(2))
    }

    /// Starts the disk on what is written, so that little is left for fsync to wait for. Linux
    /// answers this advice by starting write-back, and keeps the pages, as they are dirty.
    fn write_behind(&mut self, from: u64) {
        let _ = posix_fadvise(&self.file, from.cast_signed(), 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        self.flushed = Some(self.length);
    }
}
