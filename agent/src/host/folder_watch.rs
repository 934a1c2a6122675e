//! Spares a loop that polls folders from waking while nothing happens in them.

use std::os::fd::AsFd;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::AsyncReadExt as _;
use tokio::net::unix::pipe::Receiver;

pub struct FolderWatch<'a> {
    folders: &'a [&'a str],
    /// `None` if the kernel has no instance left to give.
    events: Option<(Inotify, Receiver)>,
    watches_all: bool,
}

impl<'a> FolderWatch<'a> {
    pub fn new(folders: &'a [&'a str]) -> Self {
        let events = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok().and_then(|inotify| {
            // It is read as a pipe is.
            let news = Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned().ok()?).ok()?;
            Some((inotify, news))
        });
        let mut watch = Self { folders, events, watches_all: false };
        watch.renew();
        watch
    }

    /// Returns once a name in a folder may have changed since the last call: so at once, if that cannot be known.
    pub async fn stirred(&mut self) {
        if let Some((inotify, news)) = self.events.as_mut().filter(|_| self.watches_all) {
            let _ = news.read(&mut [0; 1024]).await;
            while inotify.read_events().is_ok() {}
        }
        self.renew();
    }

    /// A folder may have come, or been replaced.
    fn renew(&mut self) {
        let kinds = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVE;
        self.watches_all = self.events.as_ref().is_some_and(|(inotify, _)| {
            self.folders.iter().all(|folder| inotify.add_watch(*folder, kinds | AddWatchFlags::IN_MOVE_SELF).is_ok())
        });
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn it_waits_only_while_it_would_hear_of_a_change() {
        let tree = tempfile::tempdir().unwrap();
        let folder = tree.path().join("state");
        let folders = [folder.to_str().unwrap()];
        let mut watch = FolderWatch::new(&folders);
        let mut is_stirred = async |millis| timeout(Duration::from_millis(millis), watch.stirred()).await.is_ok();

        for _ in 0..2 {
            assert!(is_stirred(5000).await, "a missing folder is polled");
            fs::create_dir(&folder).unwrap();
            assert!(is_stirred(5000).await, "it may have come with files in it");
            assert!(!is_stirred(20).await);
            fs::write(folder.join("node.json"), "").unwrap();
            assert!(is_stirred(5000).await, "a change between two calls counts");
            assert!(!is_stirred(20).await);
            fs::remove_dir_all(&folder).unwrap();
            assert!(is_stirred(5000).await);
        }
    }
}
