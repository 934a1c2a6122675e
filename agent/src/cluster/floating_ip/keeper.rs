//! Carries out the rules' steps against gossip, Neutron and etcd.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use keelson_gossip::{Gossip, Member, State, View};
use tokio::time::{Instant, sleep, timeout};

use super::Holding;
use super::rules::{Masters, Rules, Step};
use crate::base::{Error, Result};
use crate::cluster::leaving::Tie;
use crate::model::spec::Role;
use crate::model::state::ControlPlaneKeys;
use crate::node::{Known, Trouble};
use crate::platform::etcd::Etcd;
use crate::platform::host::{Root, Saved};
use crate::platform::kube::{Kube, warn_of};
use crate::platform::openstack::{CLUSTER_TAG, FloatingIp, Port, Session};

const TICK: Duration = Duration::from_millis(250);
const PROBE_LIMIT: Duration = Duration::from_secs(1);
const CLOUD_LIMIT: Duration = Duration::from_secs(15);
const OWN_PORT_INTERVAL: Duration = Duration::from_mins(5);
const FAILURES_TO_TELL: u64 = 2;

pub async fn keep(
    root: &Root,
    known: &Known,
    keys: &ControlPlaneKeys,
    cloud: &Session,
    kube: &Kube,
    gossip: Gossip,
) -> Result<Infallible> {
    let spec = &known.desired.revision.spec;
    let Some((address, offer_name)) = spec.api.floating_ip.zip(super::offer_name(spec)) else {
        return std::future::pending().await;
    };
    let (own, etcd) = (known.identity.address(), Etcd::local(&known.desired)?);
    let certificate = keys.master_certificate("keelson")?;
    let mut keeper = Keeper { known, cloud, address, own_port: None, held_by: None, found: None };
    let reading = Trouble::new(root, format!("the floating IP {address} stays where it is")).after(FAILURES_TO_TELL);
    let taking = Trouble::new(root, format!("this master cannot take the floating IP {address}"));
    let (mut rules, began, mut saved) = (Rules::new(own), Instant::now(), None);
    let (tie, mut refusal) = (Tie::new(root, "the floating IP"), None::<Error>);
    loop {
        let view = gossip.view();
        let masters = masters_in(&view, &offer_name);
        match rules.step(began.elapsed(), &masters) {
            Step::Rest => sleep(TICK).await,
            Step::Read => {
                let read = in_time(keeper.read(&view)).await;
                reading.set(read.as_ref().err());
                match read {
                    Ok(holder) => {
                        rules.saw(began.elapsed(), holder);
                        // A refused move is told until some master has the address.
                        refusal.take_if(|_| holder.is_some_and(|holder| masters.offers.contains(&holder)));
                        let obstacle = keeper.own_port.as_ref().and_then(|port| port.obstacle.as_ref());
                        taking.set(obstacle.or(refusal.as_ref()));
                    }
                    Err(error) => rules.failed(began.elapsed(), error.is_transient()),
                }
            }
            Step::Probe(holder) => {
                let (at, revision) = (SocketAddr::new(holder, spec.ports.api), &known.desired.revision);
                // A new connection each time: one from before the holder restarted would fail though it serves.
                let api = Kube::at(&[at], &spec.api_name(), &revision.cas.cluster, &certificate)?;
                let is_ready = api.is_ready_within(PROBE_LIMIT).await.is_ok();
                rules.probed(began.elapsed(), is_ready);
            }
            // An API server that has lost its quorum calls itself ready for a few seconds more.
            Step::Take if !matches!(timeout(PROBE_LIMIT, etcd.read()).await, Ok(Ok(()))) => {
                rules.was_too_late(began.elapsed());
            }
            Step::Take => match in_time(keeper.take()).await {
                Ok(false) => rules.was_too_late(began.elapsed()),
                Ok(true) => {
                    let from = rules.holder().map_or_else(|| "no port".into(), |holder| holder.to_string());
                    rules.saw(began.elapsed(), Some(own));
                    taking.set(None);
                    let news = format!("the floating IP {address} has moved to {} from {from}", known.identity.name);
                    tracing::info!("{news}");
                    let _ = timeout(PROBE_LIMIT, warn_of(kube, &known.identity.name, "FloatingIPMoved", &news)).await;
                }
                Err(error) => {
                    rules.failed(began.elapsed(), error.is_transient());
                    taking.set(Some(refusal.insert(error)));
                    keeper.own_port = None;
                }
            },
        }
        // A planned stop of the API server waits for the move, if there can be one.
        tie.set(rules.can_hand_over() && reading.failures() == 0);
        let holding = Holding { holder: rules.holder().filter(|_| reading.failures() == 0) };
        if saved.as_ref() != Some(&holding) {
            // Failing to tell must not stop the duty.
            saved = holding.save(root).is_ok().then_some(holding);
        }
    }
}

fn is_master(member: &&Member) -> bool {
    member.role == Role::ControlPlane.as_str()
}

fn masters_in(view: &View, offer_name: &str) -> Masters {
    let alive = view.members.iter().filter(is_master).filter(|member| member.state == State::Alive);
    let mut masters = Masters { alive: alive.map(|member| member.address.ip()).collect(), ..Masters::default() };
    masters.offers.extend(view.names.get(offer_name).into_iter().flatten().filter(|it| masters.alive.contains(it)));
    masters
}

/// Also keeps a move from being sent long after it was decided.
async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let silence = |_| Err(Error::transient(format!("no answer in {} s", CLOUD_LIMIT.as_secs())));
    let outcome = timeout(CLOUD_LIMIT, call).await.unwrap_or_else(silence);
    outcome.map_err(|error| if error.is_transient() { error.context("Neutron cannot be asked") } else { error })
}

struct Keeper<'a> {
    known: &'a Known,
    cloud: &'a Session,
    address: Ipv4Addr,
    own_port: Option<OwnPort>,
    /// The last other port that had it, with its master's address.
    held_by: Option<(String, IpAddr)>,
    /// As it was last read.
    found: Option<FloatingIp>,
}

struct OwnPort {
    port: Port,
    checked: Instant,
    /// Why Neutron would refuse it the address.
    obstacle: Option<Error>,
}

impl Keeper<'_> {
    /// The address of the master that has it. Fails if it serves something else.
    async fn read(&mut self, view: &View) -> Result<Option<IpAddr>> {
        let found = self.cloud.floating_ip(self.address).await?;
        let is_current = |own: &OwnPort| own.obstacle.is_none() && own.checked.elapsed() < OWN_PORT_INTERVAL;
        let own = match self.own_port.take().filter(is_current) {
            Some(own) => own,
            None => self.find_own_port(&found).await?,
        };
        let own = self.own_port.insert(own).port.clone();
        let holder = match (found.port_id.as_ref(), &self.held_by) {
            (None, _) => None,
            (Some(id), _) if *id == own.id => Some(self.known.identity.address()),
            (Some(id), Some((known, holder))) if id == known => Some(*holder),
            (Some(id), _) => {
                let holder = self.owner_of(id, &own, view).await?;
                self.held_by = Some((id.clone(), holder));
                Some(holder)
            }
        };
        self.found = Some(found);
        Ok(holder)
    }

    async fn find_own_port(&self, wanted: &FloatingIp) -> Result<OwnPort> {
        let (server, own) = (&self.known.identity.instance_id, self.known.identity.address());
        let port = self.cloud.ports_of(server).await?.into_iter().find(|port| port.addresses().any(|it| it == own));
        let port = port.ok_or_else(|| {
            Error::permanent(format!("the server {server} has no port with this master's address {own}"))
                .fix(format!("see `openstack port list --server {server}`, and set network.nodes to that network"))
        })?;
        let fixed = self.fixed_address(&port);
        let is_in_the_way = |other: &FloatingIp| {
            other.id != wanted.id
                && other.floating_network_id == wanted.floating_network_id
                && other.fixed_ip_address == fixed
        };
        let obstacle = match self.cloud.floating_ips_on(&port.id).await?.into_iter().find(is_in_the_way) {
            Some(FloatingIp { floating_ip_address: other, .. }) => Some(
                Error::permanent(format!("its port has the floating IP {other}, and Neutron allows only one"))
                    .fix(format!("run `openstack floating ip unset --port {other}`")),
            ),
            None if fixed.is_none() => {
                Some(Error::permanent("its port has no IPv4 address").fix("add an IPv4 subnet to the port"))
            }
            None => None,
        };
        Ok(OwnPort { port, checked: Instant::now(), obstacle })
    }

    fn fixed_address(&self, port: &Port) -> Option<IpAddr> {
        port.addresses().filter(IpAddr::is_ipv4).min_by_key(|it| !self.known.identity.addresses.contains(it))
    }

    /// A cluster.yaml that was copied with this field must not cost another cluster its address.
    async fn owner_of(&self, id: &str, own: &Port, view: &View) -> Result<IpAddr> {
        if let Some(port) = self.cloud.port(id).await? {
            let mut masters = view.members.iter().filter(is_master).map(|member| member.address.ip());
            let master = masters.find(|master| port.addresses().any(|address| address == *master));
            // Another network may have the same addresses.
            if let Some(master) = master.filter(|_| port.network_id == own.network_id) {
                return Ok(master);
            }
            let tag = self.cloud.server(&port.device_id).await?.and_then(|server| server.tag(CLUSTER_TAG));
            if let Some(address) = master.or(port.addresses().next())
                && tag.as_ref() == Some(&self.known.desired.revision.spec.name)
            {
                return Ok(address);
            }
        }
        Err(Error::permanent(format!("it is on the port {id}, which belongs to no server of this cluster")).fix(
            format!(
                "if nothing else needs it, run `openstack floating ip unset --port {}`; else change api.floatingIP",
                self.address
            ),
        ))
    }

    /// Returns whether it has moved.
    async fn take(&self) -> Result<bool> {
        let Some((found, own)) = self.found.as_ref().zip(self.own_port.as_ref()) else { return Ok(false) };
        match (&own.obstacle, self.fixed_address(&own.port)) {
            (Some(obstacle), _) => Err(obstacle.clone()),
            (None, Some(fixed)) => self.cloud.associate(found, &own.port.id, fixed).await,
            (None, None) => Ok(false),
        }
    }
}
