//! `keelson etcd restore`

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Output;
use super::confirm::confirm;
use super::progress::during;
use super::remote::{self, Remote, Target};
use crate::api::agent::Client;
use crate::base::{Digest, Error, IoContext, Result};
use crate::cluster::health::{Health, Row};
use crate::model::agent::{self, Job, Order, Restore, Source};
use crate::model::state::sealing;
use crate::node::{Known, Sessions};
use crate::platform::host::Root;
use crate::tasks::restore::{AGE_OF_A_FILE, Request, prepare};

/// Gossip has given a dead master up by then.
const MASTERS_PATIENCE: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// A name that `backups` lists, `latest`, or the path of a sealed or plain snapshot, such as ./FILE
    #[arg(required_unless_present = "from_volume")]
    backup: Option<String>,
    /// Go on from one master's own data, when the other members are lost
    #[arg(long, conflicts_with_all = ["backup", "key"])]
    from_volume: bool,
    /// cluster.recovery, for a backup from before the masters' sealing key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Go past a refusal on purpose
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    allow: Vec<Allow>,
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for the master to be ready again
    #[arg(long, default_value = "10m", value_parser = crate::base::parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Allow {
    /// With --from-volume: lose the newer data of another master or a backup
    OlderData,
    /// Restore a file that is not of this cluster
    OtherCluster,
}

pub async fn run(root: &Root, known: &Known, sessions: &Sessions, args: Args, output: Output) -> Result<()> {
    let request = Request {
        backup: args.backup.as_deref(),
        key: args.key.as_deref(),
        may_be_older: args.allow.contains(&Allow::OlderData),
        may_be_of_other_cluster: args.allow.contains(&Allow::OtherCluster),
        timeout: args.timeout,
    };
    let access = known.access(sessions)?;
    let prepared = prepare(root, known, &access, request).await?;
    let plan = json!({"dryRun": true, "from": prepared.from, "age": prepared.age, "backup": prepared.backup()});
    if !agree(&args, &known.desired.boot.cluster, &plan, output)? {
        return Ok(());
    }
    let mut result = json!(during("restoring etcd", prepared.carry_out(sessions)).await?);
    result["from"] = plan["from"].clone();
    print(&result, output)
}

/// The restore runs on a master, whatever becomes of this command. Run again, it reports that restore.
pub async fn remotely(args: Args, output: Output) -> Result<()> {
    let typed = args.backup.clone().unwrap_or_else(|| "--from-volume".into());
    let file = args.backup.as_deref().filter(|name| name.contains('/')).map(Path::new);
    if let Some(file) = file.filter(|file| !file.is_file()) {
        return Err(Error::invalid(format!("there is no file {}", file.display())).fix("check its name"));
    }
    // Another file at the same path is another restore.
    let digest = file.map(|file| File::open(file).and_then(Digest::of_reader).at("read", file)).transpose()?;
    let typed = digest.map_or(typed.clone(), |digest| format!("{typed} (SHA-256 {})", digest.short()));
    let mut restore = Restore {
        source: match &args.backup {
            Some(_) if file.is_some() => Source::Upload,
            Some(name) => Source::Backup(name.clone()),
            None => Source::Volume,
        },
        typed,
        keys: args.key.as_deref().map(sealing::read_keys).transpose()?.unwrap_or_default(),
        may_be_older: args.allow.contains(&Allow::OlderData),
        may_be_of_other_cluster: args.allow.contains(&Allow::OtherCluster),
        dry_run: true,
        timeout: args.timeout.as_secs(),
    };
    Order::Restore(restore.clone()).check()?;
    let remote = Remote::of(&args.target.reach).await?;
    let client = remote.connect().await?;
    let health = during("asking the masters", once_all_have_told(&client, &args)).await?;

    for (node, earlier) in health.nodes.iter().filter_map(|node| Some((&node.name, node.restore.as_ref()?))) {
        let what = format!("{} began to restore {} on {node} at {}", earlier.caller, earlier.source, earlier.since);
        let is_same = earlier.source == restore.typed && args.target.node.as_ref().is_none_or(|named| named == node);
        if is_same && !args.dry_run {
            tracing::info!("{what}; this reports that restore, and starts no other");
            let request = agent::Request { id: earlier.id, json: true, order: Order::Resume { job: Job::Restore } };
            follow(&client, node, request, &[], output).await?;
            let past = Error::permanent("that restore ended over an hour ago, and nothing was restored now");
            return if earlier.old { Err(past.fix("to restore once more, run the command again")) } else { Ok(()) };
        } else if earlier.running {
            return Err(Error::permanent(format!("{what}, and it is still running"))
                .fix(format!("wait until it has ended; `keelson logs {node} --follow` shows how far it is")));
        }
    }

    let node = master_for(&args, &health, &client)?;
    let mut plan =
        json!({"dryRun": true, "from": format!("the file {}", restore.typed), "age": AGE_OF_A_FILE, "backup": null});
    let mut told = Vec::new();
    if file.is_none() {
        let asking =
            remote::listen(&client, node, remote::request(Order::Restore(restore.clone()), Output::Json), |line| {
                remote::pass_on(line, node);
                told.push(line.to_owned());
            });
        plan = during(format!("checking the restore on {node}"), asking).await?.result(output)?;
    }
    if restore.source == Source::Volume {
        plan["from"] = format!("the volume of {node}").into();
    }
    if !agree(&args, &remote.cluster, &plan, output)? {
        return Ok(());
    }
    // `latest` means the backup that was agreed to, though another has been taken since.
    restore.source = plan["backup"].as_str().map_or(restore.source, |name| Source::Backup(name.into()));
    let request = remote::request(Order::Restore(Restore { dry_run: false, ..restore }), Output::Json);
    if let Some(file) = file {
        during(format!("sending {} to {node}", file.display()), client.send_snapshot(node, request.id, file)).await?;
    }
    follow(&client, node, request, &told, output).await
}

/// A master that runs and has not answered may be in the middle of a restore.
async fn once_all_have_told(client: &Client, args: &Args) -> Result<Health> {
    let deadline = Instant::now() + MASTERS_PATIENCE;
    loop {
        let health = client.health().await?;
        let is_needed = |node: &Row| args.target.node.as_ref().is_none_or(|named| *named == node.name);
        match health.nodes.iter().find(|node| node.master && node.gossips && !node.answers && is_needed(node)) {
            None => return Ok(health),
            Some(silent) if Instant::now() > deadline => {
                return Err(Error::transient(format!(
                    "{} runs and does not say whether it is restoring etcd already",
                    silent.name
                ))
                .fix("see `keelson health`; to restore on another master all the same, name that with --node"));
            }
            Some(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}

/// Any master with a volume can take a backup. Whose own data the cluster goes on from is never guessed.
fn master_for<'a>(args: &'a Args, health: &'a Health, client: &Client) -> Result<&'a str> {
    let has_volume = |node: &&Row| health.etcd.iter().any(|member| member.node.as_ref() == Some(&node.name));
    let mut names = Vec::from_iter(health.nodes.iter().filter(has_volume).map(|node| node.name.as_str()));
    names.sort_by_key(|name| **name != client.hello.node);
    match (args.target.node.as_deref(), names.as_slice()) {
        (Some(named), _) => Ok(named),
        (None, []) => {
            Err(Error::permanent("no master that answers holds a volume of etcd").fix("see `keelson health`"))
        }
        (None, [_, _, ..]) if args.from_volume => {
            Err(Error::invalid(format!("each of {} has a volume", names.join(", ")))
                .fix("name the one whose data to keep with --node; --dry-run tells how old each is"))
        }
        (None, [first, ..]) => Ok(first),
    }
}

/// `told` are the lines of the dry run, whose checks the restore makes again.
async fn follow(client: &Client, node: &str, request: agent::Request, told: &[String], output: Output) -> Result<()> {
    let acknowledgement = agent::Request { id: request.id, json: false, order: Order::Acknowledge };
    let asking = remote::listen(client, node, request, |line| {
        if !told.iter().any(|told| told == line) {
            remote::pass_on(line, node);
        }
    });
    let answer = during(format!("restoring etcd on {node}"), asking).await?;
    let outcome = answer.result(output).and_then(|mut result| {
        result["node"] = node.into();
        print(&result, output)
    });
    if let Err(error) = remote::ask(client, node, acknowledgement).await {
        tracing::warn!("the same command will report this restore once more: {}", error.message);
    }
    outcome
}

/// Whether to go on. A dry run prints `plan` instead.
fn agree(args: &Args, cluster: &str, plan: &Value, output: Output) -> Result<bool> {
    let [from, age] = ["from", "age"].map(|field| plan[field].as_str().unwrap_or_default());
    if args.dry_run {
        output.print(plan, || format!("would restore from {from}: {age}\n"))?;
    } else if !args.yes {
        let consequences = format!(
            "This stops etcd and the API server on every master of {cluster}, and goes on from {from}:\n\
             {age}.\n\
             All that is not in there is lost to the cluster. Each volume keeps its former data, renamed."
        );
        confirm("restore", &consequences, cluster)?;
    }
    Ok(!args.dry_run)
}

fn print(result: &Value, output: Output) -> Result<()> {
    output.print(result, || {
        let [member, from] = ["member", "from"].map(|field| result[field].as_str().unwrap_or_default());
        let on = result["node"].as_str().map(|node| format!(" on {node}")).unwrap_or_default();
        let former = result["formerData"].as_str().map(|place| format!("the former data is in {place}{on}\n"));
        format!(
            "restored member {member} from {from}; the other masters join it by themselves\n{}",
            former.unwrap_or_default()
        )
    })
}
