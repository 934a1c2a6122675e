//! How an operator's machine finds the cluster's API.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use url::Url;

use super::operator::Operator;
use crate::base::{Error, Result};
use crate::kube::{Kube, readiness};
use crate::openstack::{CLUSTER_TAG, GROUP_TAG};
use crate::pki::{CaName, Issued, Profile, tls};
use crate::plan::ADMIN_GROUP;
use crate::spec::{Cluster, Role};

const PROBE_LIMIT: Duration = Duration::from_secs(2);
const SESSION: Duration = Duration::from_hours(24);

/// A context's name and its server's URL.
pub type Server = (String, String);

pub fn admin(operator: &Operator, lifetime: Duration) -> Result<Issued> {
    let profile = Profile::client(CaName::Cluster, "keelson-admin", Some(ADMIN_GROUP));
    operator.secrets.control_plane.cas.issue(&profile, lifetime)
}

/// To the first of `servers` that is ready.
pub async fn connect(operator: &Operator, servers: &[Server]) -> Result<Kube> {
    let (own, cas) = (admin(operator, SESSION)?, operator.secrets.control_plane.cas.certificates().cluster);
    let mut errors = Vec::new();
    for (_, server) in servers {
        let reaching = async {
            let addresses = Url::parse(server).map_err(std::io::Error::other).and_then(|url| url.socket_addrs(|| None));
            let addresses = addresses.map_err(|cause| Error::passing(cause.to_string()))?;
            let kube = Kube::at(&addresses, &operator.spec.api_name(), &cas, &own)?;
            kube.is_ready().await.map(|()| kube)
        };
        match reaching.await {
            Ok(kube) => return Ok(kube),
            Err(error) => errors.push(error.context(server)),
        }
    }
    let error = Error::all(errors).unwrap_or_else(|| Error::invalid("no address of it is known"));
    Err(error.context("the API cannot be reached").fix("give --server, or run `keelson rollout` on a master"))
}

pub fn given_server(text: &str, port: u16) -> Result<String> {
    let text = text.trim();
    let whole = match text.parse::<IpAddr>() {
        Ok(address) => at(address, port),
        Err(_) if text.contains("://") => text.to_owned(),
        Err(_) if text.contains(':') => format!("https://{text}"),
        Err(_) => format!("https://{text}:{port}"),
    };
    match Url::parse(&whole) {
        Ok(url) if url.scheme() == "https" => Ok(whole),
        _ => Err(Error::invalid(format!("--server {text:?} is not an https:// address"))
            .fix(format!("write https://HOST:{port}"))),
    }
}

fn at(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

/// The lasting addresses first, then each master's, floating before fixed.
pub async fn candidates(operator: &Operator) -> Result<Vec<Server>> {
    let (spec, port) = (&operator.spec, operator.spec.ports.api);
    let named = |place: &str, url: String| (format!("{}/{place}", spec.name), url);
    let mut servers = Vec::new();
    for name in spec.api.names.iter().filter(|name| !name.contains('*')) {
        servers.push(named(name, given_server(name, port)?));
    }
    let mut addresses: Vec<IpAddr> = spec.api.load_balancer.into_iter().collect();
    match masters_in_nova(operator, spec).await {
        Ok(found) => addresses.extend(found),
        Err(error) => tracing::warn!("cannot look for the masters in Nova: {error}"),
    }
    addresses.extend(&spec.gossip.seeds);
    for address in addresses {
        let server = named(&address.to_string(), at(address, port));
        if !servers.contains(&server) {
            servers.push(server);
        }
    }
    Ok(servers)
}

async fn masters_in_nova(operator: &Operator, spec: &Cluster) -> Result<Vec<IpAddr>> {
    let Some(session) = operator.session()? else { return Ok(Vec::new()) };
    let masters = session.servers().await?.into_iter().filter(|server| {
        let group = server.tag(GROUP_TAG).and_then(|group| spec.groups.get(&group));
        server.tag(CLUSTER_TAG).as_ref() == Some(&spec.name)
            && group.is_some_and(|group| group.role == Role::ControlPlane)
    });
    let mut addresses: Vec<_> =
        masters.flat_map(|server| server.addresses).map(|address| (!address.floating, address.ip)).collect();
    addresses.sort();
    Ok(addresses.into_iter().map(|(_, address)| address).collect())
}

pub async fn answering_first(operator: &Operator, servers: Vec<Server>) -> Result<Vec<Server>> {
    let client = tls::client(&operator.secrets.control_plane.cas.certificates().cluster, None)?;
    let outcomes = join_all(servers.iter().map(|(_, url)| readiness(&client, url, PROBE_LIMIT))).await;
    if let (false, Some(Err(first))) = (outcomes.iter().any(Result::is_ok), outcomes.first()) {
        tracing::warn!("no API address answers yet, so the first is selected: {}", first.message);
    }
    let mut ranked: Vec<_> = outcomes.iter().map(Result::is_err).zip(servers).collect();
    ranked.sort_by_key(|(is_silent, _)| *is_silent);
    Ok(ranked.into_iter().map(|(_, server)| server).collect())
}
