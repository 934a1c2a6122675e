//! Three chains of our own in iptables, which kube-proxy needs anyway.
//!
//! The metadata service is blocked in mangle's FORWARD. Only pods' packets are forwarded, so the host and its
//! host-network pods pass; a Service's address has been translated by then; and no ACCEPT that a CNI or
//! kube-proxy puts in the filter table can overrule it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use crate::base::{Error, Result};
use crate::host::{command, kernel};
use crate::spec::{Cluster, Cni};

const METADATA_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe);
const IPV4: &str = "iptables";
const IPV6: &str = "ip6tables";

struct Chain {
    table: &'static str,
    name: &'static str,
    parent: &'static str,
    /// `--insert` to come before others' rules, `--append` to come after them.
    place: &'static str,
}

/// A chain as it should be in one address family.
struct Wanted {
    chain: Chain,
    program: &'static str,
    /// Spelled as iptables lists them, so that a chain which is right is left alone.
    rules: String,
}

const METADATA: Chain = Chain { table: "mangle", name: "KEELSON-METADATA", parent: "FORWARD", place: "--insert" };
const MASQUERADE: Chain = Chain { table: "nat", name: "KEELSON-MASQUERADE", parent: "POSTROUTING", place: "--append" };
/// For images whose policy is to drop, as Docker makes it.
const FORWARD: Chain = Chain { table: "filter", name: "KEELSON-FORWARD", parent: "FORWARD", place: "--append" };

/// `openstack.metadata` as HOST:PORT.
pub fn metadata_service(spec: &Cluster) -> Option<String> {
    let url = spec.openstack.metadata.as_ref()?;
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}

/// Blocks the usual addresses, and the `unusual` HOST:PORT. Its host may serve others too, on other ports.
pub async fn block_metadata(unusual: Option<&str>) -> Result<()> {
    ensure_all(&metadata_rules(unusual).await?).await
}

pub(super) async fn ensure(spec: &Cluster) -> Result<()> {
    let mut wanted = Vec::new();
    for pods in spec.network.pods.iter().filter(|_| spec.network.cni == Cni::Vxlan) {
        let program = program_for(pods.addr());
        let multicast = if program == IPV4 { "224.0.0.0/4" } else { "ff00::/8" };
        // Random ports, since two pods' queries that race for one port lose a packet.
        let masquerade = format!("-s {pods} ! -d {pods} -j MASQUERADE --random-fully");
        wanted.push(MASQUERADE.with(program, &[format!("-d {multicast} -j RETURN"), masquerade]));
        wanted.push(FORWARD.with(program, &[format!("-s {pods} -j ACCEPT"), format!("-d {pods} -j ACCEPT")]));
    }
    let blocks = match spec.openstack.pods_reach_metadata {
        true => Ok(Vec::new()),
        false => metadata_rules(metadata_service(spec).as_deref()).await,
    };
    // A name that does not resolve must not cost the pods their network.
    let resolved = blocks.map(|blocks| wanted.extend(blocks));
    ensure_all(&wanted).await.and(resolved)
}

async fn metadata_rules(unusual: Option<&str>) -> Result<Vec<Wanted>> {
    let mut sockets: Vec<SocketAddr> = Vec::new();
    if let Some(service) = unusual {
        sockets.extend(tokio::net::lookup_host(service).await.map_err(|cause| {
            Error::passing(format!("cannot block pods from the metadata service at {service}: {cause}"))
                .fix("make that name resolve, or give openstack.metadata an address")
        })?);
    }
    sockets.sort();
    let block = |usual: IpAddr| {
        let same_family = sockets.iter().filter(|socket| socket.is_ipv4() == usual.is_ipv4());
        let by_port = |socket: &SocketAddr| {
            format!("-d {} -p tcp -m tcp --dport {} -j DROP", IpNet::from(socket.ip()), socket.port())
        };
        let rules = [format!("-d {} -j DROP", IpNet::from(usual))].into_iter().chain(same_family.map(by_port));
        METADATA.with(program_for(usual), &rules.collect::<Vec<_>>())
    };
    Ok(vec![block(METADATA_V4.into()), block(METADATA_V6.into())])
}

async fn ensure_all(wanted: &[Wanted]) -> Result<()> {
    // Where IPv6 is not forwarded no pod has it, and the kernel may lack its tables.
    let forwards_ipv6 = kernel::sysctl("net.ipv6.conf.all.forwarding").is_some_and(|value| value != "0");
    let mut errors = Vec::new();
    for program in [IPV4, IPV6] {
        let family: Vec<_> = wanted.iter().filter(|wanted| wanted.program == program).collect();
        if family.is_empty() || is_all_right(program, &family).await {
            continue;
        }
        for wanted in family {
            match wanted.ensure().await {
                Err(error) if wanted.chain.name != METADATA.name => errors.push(error),
                Err(error) if program == IPV4 || forwards_ipv6 => {
                    errors.push(error.context("cannot block pods from the metadata service"));
                }
                _ => {}
            }
        }
    }
    errors.into_iter().next().map_or(Ok(()), Err)
}

/// All the looks of [`Wanted::ensure`] in one process, since a busy node makes them twice a minute.
async fn is_all_right(program: &str, family: &[&Wanted]) -> bool {
    let (mut script, mut expected) = (String::new(), String::new());
    for Wanted { chain: Chain { table, name, parent, .. }, rules, .. } in family {
        script += &format!("*{table}\n--list-rules {name}\n--check {parent} --jump {name}\nCOMMIT\n");
        expected += &format!("-N {name}\n{rules}");
    }
    restore(program, &script).await.is_ok_and(|listed| listed == expected)
}

async fn restore(program: &str, script: &str) -> Result<String> {
    command::feed(&format!("{program}-restore"), &["--wait", "--noflush"], script).await
}

/// What an earlier revision may have left.
pub(super) async fn remove_unwanted(spec: &Cluster) {
    let is_external = spec.network.cni == Cni::External;
    for (chain, is_unwanted) in
        [(METADATA, spec.openstack.pods_reach_metadata), (MASQUERADE, is_external), (FORWARD, is_external)]
    {
        if is_unwanted {
            chain.remove(IPV4).await;
            chain.remove(IPV6).await;
        }
    }
}

pub(super) async fn remove_all() {
    for chain in [METADATA, MASQUERADE, FORWARD] {
        chain.remove(IPV4).await;
        chain.remove(IPV6).await;
    }
}

fn program_for(address: IpAddr) -> &'static str {
    if address.is_ipv4() { IPV4 } else { IPV6 }
}

impl Wanted {
    async fn ensure(&self) -> Result<()> {
        let Self { chain: chain @ Chain { table, name, parent, place }, program, rules } = self;
        let listed = chain.run(program, &["--list-rules", name]).await.unwrap_or_default();
        if !listed.lines().skip(1).eq(rules.lines()) {
            // One transaction, so the chain is never empty.
            restore(program, &format!("*{table}\n:{name} - [0:0]\n{rules}COMMIT\n")).await?;
        }
        if chain.run(program, &["--check", parent, "--jump", name]).await.is_err() {
            chain.run(program, &[place, parent, "--jump", name]).await?;
        }
        Ok(())
    }
}

impl Chain {
    fn with(self, program: &'static str, rules: &[String]) -> Wanted {
        let rules = rules.iter().map(|rule| format!("-A {} {rule}\n", self.name)).collect();
        Wanted { chain: self, program, rules }
    }

    async fn remove(&self, program: &str) {
        while self.run(program, &["--delete", self.parent, "--jump", self.name]).await.is_ok() {}
        if self.run(program, &["--flush", self.name]).await.is_ok() {
            let _ = self.run(program, &["--delete-chain", self.name]).await;
        }
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        command::run(program, &[&["--wait", "--table", self.table], arguments].concat()).await
    }
}
