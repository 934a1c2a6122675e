//! This node's own card: publishing, objecting to suspicion, outbidding a predecessor, leaving.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Node, rumors};
use crate::wire::card::{Body, Card, MAX_RECORDS, NodeId, Stamp, Version};
use crate::{Config, Error, Problem, Record, Result, State, Trust, name};

/// A new run starts this far above its predecessor, clearing versions that only an absent peer has seen.
pub const STRIDE: u64 = 1 << 16;
/// Being outbid this often in a row means that the predecessor is still running.
const RIVALRY: u32 = 3;
const RIVALRY_PAUSE: Duration = Duration::from_secs(10);
const RIVALRY_MEMORY: Duration = Duration::from_secs(60);

pub struct Own {
    id: NodeId,
    trust: Trust,
    pub body: Body,
    outbid: Option<Outbid>,
}

#[derive(Clone, Copy)]
struct Outbid {
    by: SocketAddr,
    at: Duration,
    times: u32,
}

impl Own {
    pub fn new(config: &Config, address: SocketAddr, version: Version) -> Result<Self> {
        let name = name::normalise(&config.name)?;
        let mut body = Body { name, version, address, left: false, records: Vec::new(), certificate: None };
        if let Trust::Certified { authorities, key, certificate } = &config.trust {
            let fault = if !certificate.subject().name.eq_ignore_ascii_case(&body.name) {
                Some(format!("is for {:?}", certificate.subject().name))
            } else if *certificate.key() != key.public() {
                Some("is for another key".to_owned())
            } else {
                (!certificate.is_from(authorities)).then(|| "is from no trusted authority".to_owned())
            };
            if let Some(fault) = fault {
                return Err(Error::Invalid(format!(
                    "the gossip certificate of {} {fault}; have it issued again",
                    body.name
                )));
            }
            body.certificate = Some(certificate.clone());
        }
        // An observer's name is nobody's business, and may well be a member's too.
        let id =
            if matches!(config.trust, Trust::Observer { .. }) { NodeId(version.run) } else { NodeId::of(&body.name) };
        let mut own = Self { id, trust: config.trust.clone(), body, outbid: None };
        own.body.records = own.checked(config.records.clone())?;
        Ok(own)
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn is_member(&self) -> bool {
        !matches!(self.trust, Trust::Observer { .. })
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.is_member().then_some(Stamp { node: self.id, version: self.body.version })
    }

    pub fn problem(&self, now: Duration) -> Option<Problem> {
        let outbid = self.outbid.filter(|outbid| outbid.times >= RIVALRY && now < outbid.at + RIVALRY_MEMORY)?;
        Some(Problem::NameInUse { name: self.body.name.clone(), by: outbid.by })
    }

    /// Once a rival has died, its name is free again.
    pub fn note_death(&mut self, stamp: Stamp) {
        if stamp.node == self.id && stamp.version > self.body.version {
            self.outbid = None;
        }
    }

    fn checked(&self, mut records: Vec<Record>) -> Result<Vec<Record>> {
        if records.len() > MAX_RECORDS {
            return Err(Error::Invalid(format!(
                "{} records are too many; a node may publish {MAX_RECORDS}",
                records.len()
            )));
        }
        for record in &mut records {
            record.name = name::normalise(&record.name)?;
            let permitted = match &self.trust {
                Trust::SharedKey => true,
                Trust::Certified { certificate, .. } => certificate.subject().permits(&record.name),
                Trust::Observer { .. } => false,
            };
            if !permitted {
                return Err(Error::Invalid(format!(
                    "{} may not publish {}; that takes a certificate which lists the name",
                    self.body.name, record.name
                )));
            }
        }
        records.sort();
        records.dedup();
        Ok(records)
    }
}

impl Node {
    /// Replaces this node's records. If one is refused, nothing changes.
    pub fn publish(&mut self, records: Vec<Record>) -> Result<()> {
        let records = self.own.checked(records)?;
        if records != self.own.body.records && !self.own.body.left {
            self.own.body.records = records;
            self.issue_card();
        }
        Ok(())
    }

    /// The caller keeps the node running for a moment afterwards, so that the news gets out.
    pub fn leave(&mut self) {
        self.own.body.left = true;
        self.own.body.records.clear();
        self.issue_card();
    }

    pub(super) fn refute(&mut self, suspected: Stamp) {
        if Some(suspected) == self.own.stamp() && !self.own.body.left {
            self.stats.refutations += 1;
            self.issue_card();
        }
    }

    /// `other` is verified, bears this node's name, and is newer than its own card.
    pub(super) fn outbid(&mut self, other: &Card) {
        if self.own.body.left {
            return;
        }
        let now = self.clock.now;
        let last = self.own.outbid.filter(|last| now < last.at + RIVALRY_MEMORY);
        if let Some(last) = last.filter(|last| last.times >= RIVALRY) {
            let generation =
                |body: &Body| body.certificate.as_ref().map(|certificate| certificate.subject().generation);
            let (ours, theirs) = (generation(&self.own.body), generation(&other.body));
            if ours < theirs {
                self.own.outbid = Some(Outbid { at: now, ..last });
                return;
            }
            if ours == theirs && now < last.at + RIVALRY_PAUSE {
                return;
            }
        }
        let times = last.map_or(1, |last| last.times.saturating_add(1));
        self.own.outbid = Some(Outbid { by: other.body.address, at: now, times });
        self.own.body.version.count = other.body.version.count.saturating_add(STRIDE);
        self.issue_card();
    }

    pub(super) fn issue_card(&mut self) {
        let key = match &self.own.trust {
            Trust::SharedKey => None,
            Trust::Certified { key, .. } => Some(key),
            Trust::Observer { .. } => return,
        };
        self.own.body.version.count = self.own.body.version.count.saturating_add(1);
        let card = Arc::new(Card::sign(&self.cluster, self.own.body.clone(), key));
        self.spread(rumors::about(&card));
        self.table.put(card, if self.own.body.left { State::Left } else { State::Alive }, self.clock.now);
    }
}
