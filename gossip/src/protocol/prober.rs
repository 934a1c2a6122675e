//! SWIM's failure detector, from foca: whom to probe, when, and through whom.
//!
//! foca's own verdicts stay out of the wire. They are unsigned and final, so one deaf node, or the far side
//! of a healing partition, would take live names out of every hosts file. A failed probe only starts a suspicion.

use std::num::NonZeroUsize;
use std::time::Duration;

use foca::{Codec, Foca, Header, Identity, Member, NoCustomBroadcast, Notification, PostcardCodec, Runtime, Timer};
use rand::RngExt;

use super::Rng;
use super::timing::{PROBE_HELPERS, PROBE_PERIOD, PROBE_RTT};
use crate::wire::card::NodeId;
use crate::wire::message::{Leg, Message};

impl Identity for NodeId {
    type Addr = Self;

    fn renew(&self) -> Option<Self> {
        None
    }

    fn addr(&self) -> Self {
        *self
    }

    fn win_addr_conflict(&self, _: &Self) -> bool {
        false
    }
}

pub enum Event {
    Send(NodeId, Message),
    Unanswered(NodeId),
}

/// Holds exactly the live members other than this node.
pub struct Prober {
    foca: Foca<NodeId, PostcardCodec, Rng, NoCustomBroadcast>,
    /// The same members, because foca's list cannot be sampled without a scan.
    peers: Vec<NodeId>,
    requests: Requests,
}

// foca's errors are of no consequence here: they report bytes that it cannot read, which it is never given,
// or a probe cycle that it has already restarted.
impl Prober {
    pub fn new(own: NodeId, rng: Rng) -> Self {
        let config = foca::Config {
            probe_period: PROBE_PERIOD,
            probe_rtt: PROBE_RTT,
            num_indirect_probes: const { NonZeroUsize::new(PROBE_HELPERS).unwrap() },
            remove_down_after: None,
            ..foca::Config::simple()
        };
        Self { foca: Foca::new(own, config, rng, PostcardCodec), peers: Vec::new(), requests: Requests::default() }
    }

    pub fn add(&mut self, node: NodeId, now: Duration) {
        self.peers.push(node);
        self.requests.now = now;
        let _ = self.foca.apply_many([Member::alive(node)].into_iter(), false, &mut self.requests);
    }

    pub fn remove(&mut self, node: NodeId) {
        self.peers.retain(|peer| *peer != node);
        let _ = self.foca.apply_many([Member::down(node)].into_iter(), false, &mut self.requests);
        let _ = self.foca.handle_timer(Timer::RemoveDown(node), &mut self.requests);
    }

    pub fn peers(&self) -> &[NodeId] {
        &self.peers
    }

    pub fn random_peer(&self, rng: &mut Rng) -> Option<NodeId> {
        self.peers.get(rng.random_range(0..self.peers.len().max(1))).copied()
    }

    /// `from` must be a live member, or foca would adopt it.
    pub fn receive(&mut self, from: NodeId, message: &Message) {
        let message = match *message {
            Message::Ping(number) => foca::Message::Ping(number),
            Message::Ack(number, _) => {
                self.requests.unanswered.take_if(|ping| *ping == (from, number));
                foca::Message::Ack(number)
            }
            Message::Relay(Leg::Request, target, probe_number) => foca::Message::PingReq { target, probe_number },
            Message::Relay(Leg::Ping, origin, probe_number) => foca::Message::IndirectPing { origin, probe_number },
            Message::Relay(Leg::Ack, target, probe_number) => foca::Message::IndirectAck { target, probe_number },
            Message::Relay(Leg::Forward, origin, probe_number) => foca::Message::ForwardedAck { origin, probe_number },
            Message::Rumors(_) | Message::Challenge(_) => return,
        };
        let header = Header { src: from, src_incarnation: 0, dst: *self.foca.identity(), message };
        let mut bytes = Vec::with_capacity(32);
        if PostcardCodec.encode_header(&header, &mut bytes).is_ok() {
            let _ = self.foca.handle_data(&bytes, &mut self.requests);
        }
    }

    /// Once a ping is answered, the timer for asking helpers is not worth waking for. It fires before the next probe.
    pub fn deadline(&self) -> Option<Duration> {
        let is_idle = |timer: &Timer<NodeId>| {
            matches!(timer, Timer::SendIndirectProbe { .. }) && self.requests.unanswered.is_none()
        };
        self.requests.timers.iter().filter(|(_, timer)| !is_idle(timer)).map(|(due, _)| *due).min()
    }

    pub fn tick(&mut self, now: Duration) {
        self.requests.now = now;
        self.requests.timers.sort();
        let due = self.requests.timers.partition_point(|(due, _)| *due <= now);
        for (_, timer) in self.requests.timers.drain(..due).collect::<Vec<_>>() {
            let _ = self.foca.handle_timer(timer, &mut self.requests);
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.requests.events)
    }
}

/// What foca has asked for.
#[derive(Default)]
struct Requests {
    now: Duration,
    timers: Vec<(Duration, Timer<NodeId>)>,
    events: Vec<Event>,
    /// The last ping, and its number.
    unanswered: Option<(NodeId, u8)>,
}

impl Runtime<NodeId> for Requests {
    fn notify(&mut self, _: Notification<'_, NodeId>) {}

    fn send_to(&mut self, to: NodeId, data: &[u8]) {
        let Ok::<Header<NodeId>, _>(header) = PostcardCodec.decode_header(data) else { return };
        let message = match header.message {
            foca::Message::Ping(number) => {
                self.unanswered = Some((to, number));
                Message::Ping(number)
            }
            foca::Message::Ack(number) => Message::Ack(number, 0),
            foca::Message::PingReq { target, probe_number } => Message::Relay(Leg::Request, target, probe_number),
            foca::Message::IndirectPing { origin, probe_number } => Message::Relay(Leg::Ping, origin, probe_number),
            foca::Message::IndirectAck { target, probe_number } => Message::Relay(Leg::Ack, target, probe_number),
            foca::Message::ForwardedAck { origin, probe_number } => Message::Relay(Leg::Forward, origin, probe_number),
            _ => return,
        };
        self.events.push(Event::Send(to, message));
    }

    fn submit_after(&mut self, timer: Timer<NodeId>, after: Duration) {
        match timer {
            Timer::ChangeSuspectToDown { member_id, .. } => self.events.push(Event::Unanswered(member_id)),
            timer => self.timers.push((self.now + after, timer)),
        }
    }
}
