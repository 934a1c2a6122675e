//! Says when to look again at what others may undo: a firewall that is reloaded, a network that is restarted.
//!
//! A look runs programs, so on a quiet node it is left out while the kernel has announced no change.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{
    NFNLGRP_NFTABLES, RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE, RTMGRP_LINK,
};
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType};
use tokio::time::{Instant, sleep_until};

use crate::base::next_beat;

pub(super) const RECHECK: Duration = Duration::from_secs(30);
/// For what is not announced here, such as a flushed table of neighbours.
const LONGEST_TRUST: Duration = Duration::from_mins(5);
/// They list the tables of legacy iptables, which announces nothing.
const LEGACY_TABLES: [&str; 2] = ["/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"];

pub(super) struct Lookout {
    /// With none, every look is made.
    news: Option<OwnedFd>,
    /// Whatever the news.
    must_look: fn() -> bool,
}

impl Lookout {
    pub fn for_routes() -> Self {
        let groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE;
        let must_look = || !Path::new(super::cni::PATH).exists();
        Self { news: subscribe(SockProtocol::NetlinkRoute, groups.cast_unsigned()), must_look }
    }

    pub fn for_firewall() -> Self {
        let must_look = || LEGACY_TABLES.iter().any(|path| std::fs::read(path).is_ok_and(|names| !names.is_empty()));
        Self { news: subscribe(SockProtocol::NetlinkNetFilter, 1 << (NFNLGRP_NFTABLES - 1)), must_look }
    }

    pub async fn until_due(&self) {
        let began = Instant::now();
        loop {
            sleep_until(next_beat(RECHECK)).await;
            if self.has_news() || (self.must_look)() || began.elapsed() >= LONGEST_TRUST {
                return;
            }
        }
    }

    /// Since it was last asked. What the news is does not matter, and an overflow counts as some.
    fn has_news(&self) -> bool {
        let Some(news) = &self.news else { return true };
        let next = || socket::recv(news.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
        let has_news = next() != Err(Errno::EAGAIN);
        while has_news && next().is_ok() {}
        has_news
    }
}

fn subscribe(protocol: SockProtocol, groups: u32) -> Option<OwnedFd> {
    let news = socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).ok()?;
    socket::bind(news.as_raw_fd(), &NetlinkAddr::new(0, groups)).ok().map(|()| news)
}
