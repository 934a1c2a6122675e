//! `keelson kubeconfig`

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use url::Url;

use super::Output;
use super::operator::{ClusterArgs, Operator};
use crate::base::{Error, Result, to_yaml};
use crate::kube::readiness;
use crate::openstack::{CLUSTER_TAG, GROUP_TAG};
use crate::pki::{CaName, Profile, tls};
use crate::plan::{ADMIN_GROUP, embedded_kubeconfig};
use crate::spec::{Cluster, Role};

const PROBE_LIMIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The API's address, instead of looking for one that answers
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// How long the certificate is valid
    #[arg(long, default_value = "18h", value_parser = humantime::parse_duration)]
    lifetime: Duration,
}

/// A context's name and its server's URL.
type Server = (String, String);

pub async fn run(args: Args, output: Output) -> Result<()> {
    let mut operator = Operator::load(&args.cluster)?;
    let servers = match &args.server {
        Some(server) => vec![(operator.spec.name.clone(), given_server(server, operator.spec.ports.api)?)],
        None => {
            operator.read_credentials(&args.cluster, None)?;
            answering_first(&operator, candidates(&operator).await?).await?
        }
    };
    let (spec, cas) = (&operator.spec, &operator.secrets.control_plane.cas);
    let own = cas.issue(&Profile::client(CaName::Cluster, "keelson-admin", Some(ADMIN_GROUP)), args.lifetime)?;
    let user = format!("admin@{}", spec.name);
    let config = embedded_kubeconfig(&servers, &spec.api_name(), &cas.certificates().cluster, &user, &own);
    let text = to_yaml(&config)?;
    output.print(&config, || text)
}

fn given_server(text: &str, port: u16) -> Result<String> {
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
async fn candidates(operator: &Operator) -> Result<Vec<Server>> {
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

async fn answering_first(operator: &Operator, servers: Vec<Server>) -> Result<Vec<Server>> {
    let spec = &operator.spec;
    if servers.is_empty() {
        tracing::warn!(
            "no address of the API is known, so this kubeconfig works only on nodes; give --server, or set api.names"
        );
        return Ok(vec![(spec.name.clone(), format!("https://{}:{}", spec.api_name(), spec.ports.api))]);
    }
    let client = tls::client(&operator.secrets.control_plane.cas.certificates().cluster, None)?;
    let outcomes = join_all(servers.iter().map(|(_, url)| readiness(&client, url, PROBE_LIMIT))).await;
    if let (false, Some(Err(first))) = (outcomes.iter().any(Result::is_ok), outcomes.first()) {
        tracing::warn!("no API address answers yet, so the first is selected: {}", first.message);
    }
    let mut ranked: Vec<_> = outcomes.iter().map(Result::is_err).zip(servers).collect();
    ranked.sort_by_key(|(is_silent, _)| *is_silent);
    Ok(ranked.into_iter().map(|(_, server)| server).collect())
}
