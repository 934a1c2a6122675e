//! What the commands that go through the agent's API have in common: their options, and printing a node's answer.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Output, progress};
use crate::api::agent::{Client, Masters};
use crate::base::{Code, Error, Kind, Result, Secret, text};
use crate::cluster::health::{self, Health, for_operator};
use crate::kops;
use crate::model::agent::{Caller, Credential, Frame, Order, Request};
use crate::model::paths::BOOT_CONFIG;
use crate::model::spec::Ports;
use crate::model::state::ClusterSecrets;
use crate::node::Known;
use crate::operator::context::{ClusterArgs, Operator};
use crate::operator::masters;
use crate::platform::host::Root;
use crate::platform::net::Policy;
use crate::platform::openstack::{CredentialArgs, Session};

const SPEC: &str = "cluster.yaml";
/// Of the certificate that is made from cluster.secrets for one command, which may follow a log.
const LIFETIME: Duration = Duration::from_hours(24 * 7);

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Reaching the cluster")]
pub struct Reach {
    /// The cluster's spec; cluster.secrets lies beside it [default: cluster.yaml]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// A file from `keelson credential`, in place of cluster.secrets
    #[arg(long, env = "KEELSON_CREDENTIAL", value_name = "FILE")]
    credential: Option<PathBuf>,
    /// A master's address, instead of looking for one that answers
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    server: Vec<String>,
    /// A bastion's proxy, as http://HOST:PORT or socks5://HOST:PORT [default: $HTTPS_PROXY]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    #[command(flatten)]
    cloud: CredentialArgs,
}

impl Reach {
    /// For a command whose --server is the Kubernetes API's. The agent is on the same host.
    pub fn beside(cluster: &ClusterArgs, api: Option<&str>) -> Self {
        let url = api.and_then(|api| url::Url::parse(&crate::operator::api::given_server(api, 443).ok()?).ok());
        let server = Vec::from_iter(url.as_ref().and_then(url::Url::host_str).map(|host| host.replace(['[', ']'], "")));
        Self { file: Some(cluster.file.clone()), server, cloud: cluster.credentials.clone(), ..Self::default() }
    }
}

/// For a command that also works on the node itself.
#[derive(clap::Args, Default)]
pub struct Target {
    /// The node to do it on, from another machine
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    pub node: Option<String>,
    #[command(flatten)]
    pub reach: Reach,
}

pub fn node_name(typed: &str) -> Result<String, String> {
    Some(typed.trim().to_lowercase())
        .filter(|name| !name.is_empty())
        .ok_or("give a name that `keelson health` lists".into())
}

fn is_node() -> bool {
    Path::new(BOOT_CONFIG).exists()
        || crate::node::Status::peek(&Root::live()).is_some()
        || kops::is_node(&Root::live())
}

impl Target {
    /// Whether the command is meant for a cluster, and not for this machine.
    pub fn is_remote(&self) -> bool {
        let Reach { file, credential, server, proxy, .. } = &self.reach;
        let is_told =
            self.node.is_some() || file.is_some() || credential.is_some() || !server.is_empty() || proxy.is_some();
        is_told || (!is_node() && Path::new(SPEC).exists())
    }

    pub fn required_node(&self) -> Result<&str> {
        let unnamed = || Error::invalid("no node is named").fix("add --node NAME; `keelson health` lists the nodes");
        self.node.as_deref().ok_or_else(unnamed)
    }

    /// On the named node, or else on the master that answers.
    pub async fn order(&self, order: Order, doing: &str, output: Output) -> Result<()> {
        order.check()?;
        let client = Remote::of(&self.reach).await?.connect().await?;
        let node = self.node.as_deref().unwrap_or(&client.hello.node);
        let answer = progress::during(format!("{doing} on {node}"), ask(&client, node, request(order, output))).await?;
        match answer.json() {
            Some(result) if output == Output::Json => output.print(&result, String::new)?,
            _ => Output::Text.print(&(), || for_operator(&answer.stdout, node))?,
        }
        answer.outcome()
    }
}

pub struct Remote {
    pub cluster: String,
    masters: Masters,
    at_hand: Vec<String>,
    /// With which Nova can be asked for further addresses.
    folder: Option<(Operator<()>, ClusterArgs)>,
    cloud: OnceCell<Option<Session>>,
}

impl Remote {
    pub async fn of(reach: &Reach) -> Result<Self> {
        let args = ClusterArgs { file: reach.file.clone().unwrap_or(SPEC.into()), credentials: reach.cloud.clone() };
        let mut operator = match reach.file.is_some() || args.file.exists() {
            true => Some(Operator::without_secrets(&args)?),
            false => None,
        };
        let credential = match (&reach.credential, &operator) {
            (Some(path), _) => Credential::load(path)?,
            (None, Some(operator)) => Credential::issue(
                &ClusterSecrets::load_beside(&args.file, &operator.spec.name)?,
                &Caller::holder(),
                LIFETIME,
            )?,
            (None, None) => of_this_master().await?,
        };
        if let Some(other) =
            operator.as_ref().map(|operator| &operator.spec.name).filter(|name| **name != credential.cluster)
        {
            return Err(Error::invalid(format!(
                "the credential is for {}, and {} is that of {other}",
                credential.cluster,
                args.file.display()
            ))
            .fix("leave out --credential and KEELSON_CREDENTIAL, or run this in another folder"));
        }

        let issued_for = credential.masters.iter().find_map(|master| master.rsplit_once(':')?.1.parse().ok());
        let port = operator
            .as_ref()
            .map(|operator| operator.spec.ports.agent)
            .or(issued_for)
            .unwrap_or(Ports::default().agent);
        let mut at_hand = reach.server.iter().map(|server| masters::given(server, port)).collect::<Result<Vec<_>>>()?;
        operator.take_if(|_| !at_hand.is_empty());
        if at_hand.is_empty() {
            at_hand =
                [credential.masters.clone(), operator.as_ref().map(masters::at_hand).unwrap_or_default()].concat();
        }
        let policy = match &reach.proxy {
            Some(url) => Policy { proxy: Some(Secret::new(url)), ..Policy::default() },
            None => Policy::from_environment(),
        };
        let (masters, folder) = (Masters::new(&credential, policy)?, operator.map(|operator| (operator, args)));
        Ok(Self { cluster: credential.cluster, masters, at_hand, folder, cloud: OnceCell::new() })
    }

    pub async fn connect(&self) -> Result<Client> {
        let in_nova = async {
            match (self.cloud().await?, &self.folder) {
                (Some(cloud), Some((operator, _))) => masters::in_nova(cloud, &operator.spec).await,
                _ => Ok(Vec::new()),
            }
        };
        self.masters.connect(&self.at_hand, in_nova).await
    }

    /// If no master answers, what Nova can tell.
    pub async fn health(&self) -> Result<Health> {
        let ask = async || self.connect().await?.health().await;
        let answer = match ask().await {
            // An update may have just restarted the daemon.
            Err(error) if error.is_transient() => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                ask().await
            }
            answer => answer,
        };
        match answer {
            Err(silence) if silence.is_transient() => {
                let spec = self.folder.as_ref().map(|(operator, _)| &operator.spec);
                Ok(health::from_outside(&self.cluster, self.cloud().await.ok().flatten().zip(spec), &silence).await)
            }
            answer => answer,
        }
    }

    /// Read only when it is needed, since it may ask for a password.
    async fn cloud(&self) -> Result<Option<&Session>> {
        let read = async || {
            self.folder.as_ref().map_or(Ok(None), |(operator, args)| progress::aside(|| masters::cloud(operator, args)))
        };
        self.cloud.get_or_try_init(read).await.map(Option::as_ref)
    }
}

async fn of_this_master() -> Result<Credential> {
    let known = Known::own(&Root::live()).await;
    let Some((known, keys)) = known.as_ref().and_then(|known| Some((known, known.desired.keys()?))) else {
        return Err(Error::invalid(format!("there is no {SPEC} here, and no credential is given"))
            .fix("run this beside cluster.yaml or as root on a master, or give --file or --credential"));
    };
    let spec = &known.desired.revision.spec;
    let own = Credential::of_master(&spec.name, keys, &known.identity.name)?;
    Ok(Credential { masters: vec![format!("127.0.0.1:{}", spec.ports.agent)], ..own })
}

pub fn request(order: Order, output: Output) -> Request {
    // A JSON number that every reader keeps whole.
    Request { id: fastrand::u64(1..1 << 53), json: output == Output::Json, order }
}

/// What a node's command has printed as its result.
pub struct Answer {
    pub stdout: String,
    status: u8,
}

/// What the command logs is passed on as it comes.
pub async fn ask(client: &Client, node: &str, request: Request) -> Result<Answer> {
    listen(client, node, request, |line| pass_on(line, node)).await
}

/// Prints a line that a node has logged.
pub fn pass_on(line: &str, node: &str) {
    _ = writeln!(progress::Stderr, "{}", for_operator(line, node));
}

pub async fn listen(client: &Client, node: &str, request: Request, mut log: impl FnMut(&str)) -> Result<Answer> {
    let mut stdout = String::new();
    let take = |frame| {
        match frame {
            Frame::Stdout(line) => stdout.extend([&text::printable(&line), "\n"]),
            Frame::Stderr(line) => log(&text::printable(&line)),
            _ => {}
        }
        Ok(())
    };
    let status = client.order(node, &request, take).await?;
    Ok(Answer { stdout, status })
}

impl Answer {
    pub fn json(&self) -> Option<Value> {
        serde_json::from_str(&self.stdout).ok()
    }

    /// The node has said itself why it failed, unless it was cut short.
    pub fn outcome(&self) -> Result<()> {
        match self.status {
            0 => Ok(()),
            status => {
                let error = Error::new(
                    if status == 2 { Kind::Invalid } else { Kind::Permanent },
                    "the command has failed on the node",
                );
                Err(error.fix("see that node's log with `keelson logs`").code(Code::Relayed))
            }
        }
    }

    /// For an order that was asked for JSON, whatever `output` is. A failure is printed as it came.
    pub fn result(&self, output: Output) -> Result<Value> {
        let result = self.json().unwrap_or_default();
        if self.status != 0 && result.is_object() {
            output.print(&result, String::new)?;
        }
        self.outcome().map(|()| result)
    }
}
