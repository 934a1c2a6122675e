//! Readies the member's volume for etcd to start, and notes afterwards that it has.

use std::net::Ipv4Addr;

use super::founding::{Evidence, Verdict, decide};
use super::record::{Founded, Phase, Seat, VolumeRecord};
use super::{CLIENT_PORT, Etcd, PEER_PORT};
use crate::apply::{Change, Report};
use crate::base::{Document, Error, IoContext, Result, timestamp};
use crate::host::{Root, Saved};
use crate::identity::Identity;
use crate::node::{Access, Desired};
use crate::pki::{CaName, Profile, tls};
use crate::plan::paths::{ETCD_DATA, ETCD_ENV};
use crate::store::Store;

pub struct Member<'a> {
    pub root: &'a Root,
    pub desired: &'a Desired,
    pub identity: &'a Identity,
    pub access: &'a Access,
}

impl Member<'_> {
    /// Writes nothing unless the member may start. `name` is the member that the volume or user-data names.
    pub async fn prepare(&self, name: Option<&str>, before: Option<&Seat>, report: &Report) -> Result<Seat> {
        let record = VolumeRecord::load(self.root)?;
        let name = self.name(name)?;
        record.as_ref().map_or(Ok(()), |record| self.check_record(record, name))?;

        let (phase, has_data) = (record.as_ref().map(|record| record.phase), self.has_data()?);
        let mut evidence = Evidence { phase, has_data, node_was_member: before.is_some(), store_says_founded: None };
        if decide(evidence) == Verdict::AskStore {
            evidence.store_says_founded = Some(self.store_says_founded().await?);
        }
        let phase = match decide(evidence) {
            Verdict::Resume => phase.unwrap_or(Phase::Founding),
            Verdict::Found => Phase::Founding,
            refusal => return Err(explain(refusal)),
        };

        let holder = self.identity.instance_id.clone();
        let last_claim = record.as_ref().map(|record| record.claim).or(before.map(|seat| seat.claim)).unwrap_or(0);
        let is_ours = record.as_ref().is_some_and(|record| record.holder == holder);
        let updated = VolumeRecord {
            cluster: self.desired.boot.cluster.clone(),
            cluster_id: self.desired.boot.cluster_id.clone(),
            member: name.into(),
            phase,
            epoch: record.as_ref().map_or(1, |record| record.epoch),
            claim: last_claim + u64::from(!is_ours),
            holder,
            highest_sequence: self.desired.pointer.sequence,
        };
        let change = match &record {
            None if !has_data => Some("founds the cluster"),
            _ if !is_ours => Some("claimed by this machine"),
            _ => None,
        };
        self.write(&updated)?;
        report.note("etcd-member", name, change.map(Change::because));
        Ok(Seat { member: updated.member, claim: updated.claim })
    }

    /// Once etcd is healthy: from here on this volume can only resume.
    pub async fn confirm(&self, report: &Report) -> Result<()> {
        let Some(record) = VolumeRecord::load(self.root)?.filter(|record| record.phase != Phase::Member) else {
            return Ok(());
        };
        if let Some(store) = self.writable_store() {
            let founded = Founded { cluster_id: record.cluster_id.clone(), epoch: record.epoch, noted: timestamp() };
            match store.put(Founded::KEY, founded.to_json()?).await {
                Err(error) if !error.is_passing() => {
                    report.warn(format!("the founding of etcd is not on record: {}", error.message))
                }
                outcome => outcome.map_err(|error| error.context("cannot record the founding of etcd"))?,
            }
        }
        self.write(&VolumeRecord { phase: Phase::Member, ..record })
    }

    pub fn client(&self) -> Result<Etcd> {
        let keys = self.desired.keys().ok_or_else(|| Error::invalid("only a master can reach etcd"))?;
        let own = keys.cas.issue(&Profile::client(CaName::Etcd, "keelson", None))?;
        let client = tls::client(&self.desired.revision.cas.etcd, Some(&own))?;
        Ok(Etcd { client, address: (Ipv4Addr::LOCALHOST, CLIENT_PORT).into() })
    }

    fn name<'n>(&'n self, named: Option<&'n str>) -> Result<&'n str> {
        match self.desired.revision.spec.etcd.members.as_slice() {
            [only] => Ok(named.unwrap_or(only)),
            members => {
                Err(Error::invalid(format!("etcd.members lists {}, and this keelson runs only one", members.len()))
                    .fix("list one member, and publish"))
            }
        }
    }

    fn check_record(&self, record: &VolumeRecord, name: &str) -> Result<()> {
        let (theirs, sequence) = (&record.cluster, self.desired.pointer.sequence);
        if record.cluster_id != self.desired.boot.cluster_id {
            Err(Error::lasting(format!(
                "{ETCD_DATA} holds the etcd of another cluster ({theirs}, id {})",
                record.cluster_id
            ))
            .fix("give this master a blank volume, or use the cluster.secrets that made that cluster"))
        } else if record.member != name {
            Err(Error::lasting(format!("{ETCD_DATA} holds the etcd member {}, not {name}", record.member))
                .fix("correct the volume's keelson-etcd-member tag, or --etcd-member, or etcd.members"))
        } else if record.highest_sequence > sequence {
            Err(Error::passing(format!(
                "the revision has sequence {sequence}, older than the {} that the etcd volume has seen",
                record.highest_sequence
            ))
            .fix("run `keelson up`; if the store was put back to an earlier state, publish again first"))
        } else {
            Ok(())
        }
    }

    /// etcd's own test is for a write-ahead log. A failure to look is never taken for a no.
    fn has_data(&self) -> Result<bool> {
        let path = self.root.follow(format!("{ETCD_DATA}/member/wal"));
        match std::fs::read_dir(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
            listing => listing.map(|mut entries| entries.next().is_some()).at("list", path),
        }
    }

    /// A read-only store can hold no such record, so there the volume decides alone.
    async fn store_says_founded(&self) -> Result<bool> {
        let Some(store) = self.writable_store() else { return Ok(false) };
        let found = store.size(Founded::KEY).await;
        Ok(found.map_err(|error| error.context("cannot tell whether this cluster has had an etcd"))?.is_some())
    }

    fn writable_store(&self) -> Option<&dyn Store> {
        self.access.store.as_deref().filter(|store| store.is_writable())
    }

    /// The record first: it is the intent, and the other file is what lets etcd start.
    fn write(&self, record: &VolumeRecord) -> Result<()> {
        let peer_url = format!("https://{}:{PEER_PORT}", self.desired.revision.spec.etcd_name(&record.member));
        let (name, id, epoch) = (&record.member, &record.cluster_id, record.epoch);
        // With `existing`, an etcd that finds no data fails, rather than founding again.
        let state = if record.phase == Phase::Founding { "new" } else { "existing" };
        let environment = format!(
            "ETCD_NAME={name}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer_url}\nETCD_INITIAL_CLUSTER={name}={peer_url}\n\
             ETCD_INITIAL_CLUSTER_TOKEN={id}-{epoch}\nETCD_INITIAL_CLUSTER_STATE={state}\n"
        );
        self.root.make_folder(ETCD_DATA, 0o700)?;
        record.save(self.root)?;
        self.root.write_if_different(ETCD_ENV, environment.as_bytes(), 0o600)
    }
}

fn explain(refusal: Verdict) -> Error {
    let start_over = format!("to start an empty cluster instead, delete {} from the store", Founded::KEY);
    match refusal {
        Verdict::ForeignData => Error::lasting(format!("{ETCD_DATA} holds etcd data that keelson did not put there"))
            .fix("move it away, or use another machine; nothing was changed"),
        Verdict::DataLost => Error::lasting(format!("etcd has run from {ETCD_DATA}, but its data there is gone")).fix(
            format!("put {ETCD_DATA}/member back from a backup; keelson will not found an empty cluster in its place"),
        ),
        Verdict::DataAbsent => Error::passing(format!("{ETCD_DATA} is empty, though etcd has run on this node"))
            .fix("mount the disk that holds its data; etcd then starts by itself"),
        _ => Error::lasting(format!("{ETCD_DATA} is blank, but the store says that this cluster has had an etcd"))
            .fix(format!("give this master the volume with the data; {start_over}")),
    }
}
