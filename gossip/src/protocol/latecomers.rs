//! In a large cluster, a member that has missed a probe is pinged for a while before it becomes a suspect.
//!
//! A false suspicion costs every member two rumors and a signature check. Where nodes share CPUs or links, that work
//! makes more of them late, and the suspicions then feed each other for good.

use std::collections::BTreeMap;
use std::time::Duration;

use super::suspicion::Ground;
use super::{Node, timing};
use crate::wire::card::NodeId;
use crate::wire::message::Message;

#[derive(Default)]
pub struct Latecomers(BTreeMap<NodeId, Latecomer>);

struct Latecomer {
    until: Duration,
    next_ping: Duration,
}

impl Latecomers {
    pub fn deadline(&self) -> Option<Duration> {
        self.0.values().map(|late| late.next_ping).min()
    }

    pub fn close(&mut self, node: NodeId) {
        self.0.remove(&node);
    }
}

impl Node {
    pub(super) fn missed_probe(&mut self, node: NodeId) {
        let Some(entry) = self.table.get(node) else { return };
        // A failover may hang on a published name.
        let grace = if entry.card.body.records.is_empty() { timing::grace(self.table.live()) } else { Duration::ZERO };
        let now = self.clock.now;
        self.latecomers.0.entry(node).or_insert(Latecomer { until: now + grace, next_ping: now });
    }

    pub(super) fn ping_latecomers(&mut self) {
        let now = self.clock.now;
        for (node, mut late) in Vec::from_iter(self.latecomers.0.extract_if(.., |_, late| late.next_ping <= now)) {
            if now >= late.until {
                if let Some(entry) = self.table.get(node) {
                    self.suspect(entry.card.stamp(), Ground::OwnProbe);
                }
                continue;
            }
            self.send_to_member(node, Message::Ping(0));
            late.next_ping = late.until.min(now + timing::PROBE_PERIOD);
            self.latecomers.0.insert(node, late);
        }
    }
}
