//! Says when to look again at what others may undo: a firewall that is reloaded, a network that is restarted.
//!
//! A look runs programs, so on a quiet node it is left out while the kernel has announced no change.
//! A change to keelson's own chains is looked at at once, since the metadata service may be open.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{
    NFNLGRP_NFTABLES, RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE, RTMGRP_LINK,
};
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep, timeout_at};

use crate::base::next_beat;

pub(super) const RECHECK: Duration = Duration::from_secs(30);
/// For what is not announced here, such as a flushed table of neighbours.
const LONGEST_TRUST: Duration = Duration::from_mins(5);
/// They list the tables of legacy iptables, which announces nothing.
const LEGACY_TABLES: [&str; 2] = ["/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"];

/// An announcement names the chain that it is about, and the one that its rule jumps to.
const OWN_CHAINS: &[u8] = b"KEELSON-";
/// A burst of others' changes wakes the daemon this often at most.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum News {
    None,
    Ordinary,
    /// Of our own chains, or so much that some was lost.
    Urgent,
}

pub(super) struct Lookout {
    /// With none, every look is made.
    news: Option<OwnedFd>,
    is_alert: bool,
    /// Whatever the news.
    must_look: fn() -> bool,
}

impl Lookout {
    pub fn for_routes() -> Self {
        let groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE;
        let must_look = || !Path::new(super::cni::PATH).exists();
        Self { news: subscribe(SockProtocol::NetlinkRoute, groups.cast_unsigned()), is_alert: false, must_look }
    }

    pub fn for_firewall() -> Self {
        let must_look = || LEGACY_TABLES.iter().any(|path| std::fs::read(path).is_ok_and(|names| !names.is_empty()));
        Self { news: subscribe(SockProtocol::NetlinkNetFilter, 1 << (NFNLGRP_NFTABLES - 1)), is_alert: true, must_look }
    }

    pub async fn until_due(&self) {
        let (began, mut news) = (Instant::now(), News::None);
        let alarm = self.news.as_ref().filter(|_| self.is_alert).and_then(|socket| register(socket.as_fd()));
        let listening = async |news: &mut News| {
            let Some(alarm) = &alarm else { return std::future::pending().await };
            while let Ok(mut ready) = alarm.ready(Interest::READABLE | Interest::ERROR).await {
                ready.clear_ready();
                *news = self.read_news().max(*news);
                if *news == News::Urgent {
                    return;
                }
                sleep(PAUSE).await;
            }
            std::future::pending().await
        };
        while timeout_at(next_beat(RECHECK), listening(&mut news)).await.is_err() {
            if self.read_news().max(news) != News::None || (self.must_look)() || began.elapsed() >= LONGEST_TRUST {
                return;
            }
        }
    }

    /// Since it was last asked.
    fn read_news(&self) -> News {
        let Some(socket) = &self.news else { return News::Ordinary };
        let (mut news, mut buffer) = (News::None, [0; 8192]);
        loop {
            match socket::recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
                Ok(length) if !buffer[..length].windows(OWN_CHAINS.len()).any(|bytes| bytes == OWN_CHAINS) => {
                    news = news.max(News::Ordinary);
                }
                Ok(_) | Err(Errno::ENOBUFS) => news = News::Urgent,
                Err(Errno::EAGAIN) => return news,
                Err(_) => return news.max(News::Ordinary),
            }
        }
    }
}

#[allow(unsafe_code)]
fn register(socket: BorrowedFd<'_>) -> Option<AsyncFd<BorrowedFd<'_>>> {
    // SAFETY: a borrowed descriptor stays open, and the same, for as long as the result lives.
    unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }.ok()
}

fn subscribe(protocol: SockProtocol, groups: u32) -> Option<OwnedFd> {
    let news = socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).ok()?;
    socket::bind(news.as_raw_fd(), &NetlinkAddr::new(0, groups)).ok().map(|()| news)
}
