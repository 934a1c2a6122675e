//! One asset's bytes on their way in: hashed as they are written, and unpacked meanwhile.
//!
//! An archive is unpacked by a thread that follows the growing file. So the download never
//! waits for it, nothing queues up in memory, and a resumed download is no special case.
//! Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};

use super::manifest::{self, Depth, Entries};
use super::staging::{self, Staging};
use super::unpack::{refused, unpack};
use super::writer::{BUFFER, Writer};
use super::{Asset, Layout};
use crate::base::{Code, Digest, Error, IoContext, Result};

pub struct Spool {
    asset: Asset,
    writer: Writer,
    follower: Option<Follower>,
    staging: Arc<Staging>,
}

impl Spool {
    /// Takes the folder's lock, and starts from whatever this machine has of the asset already.
    pub fn unless_installed(asset: &Asset, folder: &Path) -> Result<Option<Self>> {
        if asset.name.is_empty() || asset.name.starts_with('.') || asset.name.contains('/') {
            return Err(Error::invalid(format!("{:?} cannot be an asset's name", asset.name)));
        }
        let staging = Arc::new(Staging::lock(folder)?);
        let download = staging.download();
        if manifest::confirm(asset, folder, Depth::EveryByte)? {
            return staging::remove(&download).at("remove", &download).map(|()| None);
        }
        let writer = Writer::open(&download, asset.layout.file_mode().is_some()).at("open", &download)?;
        let follower = Follower::start(asset, &staging)?;
        let mut spool = Self { asset: asset.clone(), writer, follower, staging };
        let is_copy = |path: &_| File::open(path).and_then(Digest::of_reader).is_ok_and(|found| found == asset.sha256);
        if let Some(copy) = manifest::likely_copies(asset, folder).iter().find(|path| is_copy(*path)) {
            spool.replace_with(copy)?;
        }
        Ok(Some(spool))
    }

    pub fn length(&self) -> u64 {
        self.writer.length()
    }

    pub fn digest(&self) -> Digest {
        self.writer.digest()
    }

    pub fn is_complete(&self) -> bool {
        self.digest() == self.asset.sha256
    }

    pub fn reserve(&mut self, total: Option<u64>) -> Result<()> {
        self.writer.reserve(total.unwrap_or(0)).at("write", self.staging.download())
    }

    pub fn release(&self) -> Result<()> {
        self.writer.release().at("write", self.staging.download())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if let Err(error) = self.writer.append(bytes).at("write", self.staging.download()) {
            // Kept for resuming, a download that filled the disk would leave it full for etcd too.
            let _ = self.writer.clear();
            return Err(error);
        }
        if let Some(follower) = &self.follower {
            // If it has stopped, `commit` learns why.
            let _ = follower.news.send(News::Grown);
        }
        Ok(())
    }

    /// Throws away what has arrived.
    pub fn restart(&mut self) -> Result<()> {
        if self.length() > 0 {
            if let Some(follower) = self.follower.take() {
                follower.abandon();
            }
            self.writer.clear().at("write", self.staging.download())?;
            self.follower = Follower::start(&self.asset, &self.staging)?;
        }
        Ok(())
    }

    /// Like dropping it, but returns only once the staging folder is tidied and unlocked.
    pub fn abandon(self) {
        if let Some(follower) = self.follower {
            follower.abandon();
        }
    }

    pub fn replace_with(&mut self, source: &Path) -> Result<()> {
        let unreadable = |error: Error| error.code(Code::BadSource);
        let mut file = File::open(source).at("read", source).map_err(unreadable)?;
        self.restart()?;
        let mut buffer = vec![0; BUFFER];
        while let count @ 1.. = file.read(&mut buffer).at("read", source).map_err(unreadable)? {
            self.append(&buffer[..count])?;
        }
        Ok(())
    }

    /// Installs the asset. This is the only way out of the staging folder, and it takes the pinned bytes only.
    pub fn commit(self, keeps_archive: bool) -> Result<()> {
        let Self { asset, writer, follower, staging } = self;
        let (download, tree) = (staging.download(), staging.tree());
        if writer.digest() != asset.sha256 {
            return Err(super::wrong_bytes("the download", &writer.digest(), &asset));
        }
        let kept_size = (keeps_archive && follower.is_some()).then(|| writer.length());
        let entries = match follower {
            Some(follower) => {
                follower.finish().map_err(|error| error.context(format!("cannot unpack {}", asset.name)))?
            }
            None => {
                staging.empty_tree()?;
                // Closed before it gets its name: a file that is open for writing cannot be run.
                let sealed = writer.seal(asset.layout.file_mode().unwrap_or(0o644));
                sealed.and_then(|()| fs::rename(&download, tree.join(&asset.name))).at("write", &download)?;
                manifest::single_file(&asset).unwrap_or_default()
            }
        };
        staging.move_in(&entries)?;
        if let Some(size) = kept_size {
            super::originals::keep(&download, size, &staging.target);
        }
        manifest::write(&asset, &staging.target, entries)?;
        staging::remove(&download).at("remove", &download)
    }
}

enum News {
    Grown,
    Complete,
}

/// The thread that unpacks. It stops soon after this is dropped, and holds the lock until then.
struct Follower {
    news: Sender<News>,
    thread: JoinHandle<Result<Entries>>,
}

impl Follower {
    fn start(asset: &Asset, staging: &Arc<Staging>) -> Result<Option<Self>> {
        let Layout::Archive { strip, must_hold } = asset.layout.clone() else { return Ok(None) };
        staging.empty_tree()?;
        let (news, receiver) = mpsc::channel();
        let file = File::open(staging.download()).at("read", staging.download())?;
        let staging = staging.clone();
        let work = move || {
            let entries = unpack(Growing { file, news: receiver, is_complete: false }, &staging.tree(), strip)?;
            match must_hold.iter().find(|name| !staging.tree().join(name).is_file()) {
                Some(name) if strip > 0 => Err(refused(format!("it holds no {}{name}", "*/".repeat(strip)))),
                Some(name) => Err(refused(format!("it holds no {name}"))),
                None => Ok(entries),
            }
        };
        let thread = thread::Builder::new().name("unpack".into()).spawn(work).at("start unpacking", &asset.name)?;
        Ok(Some(Self { news, thread }))
    }

    fn finish(self) -> Result<Entries> {
        let _ = self.news.send(News::Complete);
        self.thread.join().unwrap_or_else(|_| Err(Error::permanent("the unpacking thread crashed")))
    }

    fn abandon(self) {
        drop(self.news);
        let _ = self.thread.join();
    }
}

/// A file that is still being written.
struct Growing {
    file: File,
    news: Receiver<News>,
    is_complete: bool,
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut news = self.news.try_recv();
        loop {
            match news {
                Err(TryRecvError::Disconnected) => return Err(io::Error::other("the download was abandoned")),
                Ok(told) => {
                    self.is_complete |= matches!(told, News::Complete);
                    news = self.news.try_recv();
                }
                Err(TryRecvError::Empty) => match self.file.read(buffer)? {
                    0 if !self.is_complete && !buffer.is_empty() => news = self.news.recv().map_err(TryRecvError::from),
                    count => return Ok(count),
                },
            }
        }
    }
}
