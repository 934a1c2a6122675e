//! The command line: a file per command, which parses, calls and prints.
//!
//! It may call any layer, and no layer calls it. Only this layer prints results and asks questions.

mod api_proxy;
mod block_metadata;
mod check;
mod confirm;
mod credential;
mod doctor;
mod etcd;
mod gossip;
mod hand_over;
mod health;
mod images;
mod init;
mod kubeconfig;
mod log;
mod logs;
mod output;
mod progress;
mod publication;
mod publish;
mod reboot;
mod remote;
mod reset;
mod restore;
mod retire;
mod revisions;
mod rollout;
mod rotate;
mod secret_output;
mod status;
mod table;
mod up;
mod upgrade;
mod user_data;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use futures_util::future::LocalBoxFuture;

use crate::base::{Code, Error, IoContext, Kind, Result};
use crate::kops;
pub use health::as_text as health_text;
pub use output::Output;

/// Turns a bare VM into a Kubernetes node, and keeps it one
#[derive(Parser)]
#[command(name = "keelson", version)]
struct Cli {
    /// How results are printed
    #[arg(long, short, global = true, value_enum, ignore_case = true, default_value = "text", display_order = 100)]
    output: Output,
    /// Log more
    #[arg(long, short, global = true, display_order = 100)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a new cluster's cluster.yaml and secrets into this folder
    Init(init::Args),
    /// Report everything that is wrong with a cluster.yaml
    Check(check::Args),
    /// Move the pins in cluster.yaml to later releases; publish nothing
    Upgrade(upgrade::Args),
    /// List the container images that the cluster needs
    Images(images::Args),
    /// Write a signed revision of the cluster to its state store
    Publish(publish::Args),
    /// Show, follow, start or pause the queue of updates, reboots and retirements
    Rollout(rollout::Args),
    /// List what has been published
    Revisions(revisions::Args),
    /// Go back to the settled revision, or to an earlier one
    Rollback(revisions::RollbackArgs),
    /// Drain and reboot nodes, each in its turn
    Reboot(reboot::Args),
    /// Replace a secret in a running cluster
    Rotate(rotate::Args),
    /// Take a node out of the cluster for good, so that its server can be deleted
    Retire(retire::Args),
    /// Print what a VM of one group boots with
    UserData(user_data::Args),
    /// Print a short-lived kubeconfig, for an administrator or in a person's name
    Kubeconfig(kubeconfig::Args),
    /// Print a person's credential for the agent's API, which works without cluster.secrets
    Credential(credential::Args),
    /// Tell whether the whole cluster is well, and what is wrong with it
    Health(health::Args),
    /// Show a node's journal
    Logs(logs::Args),
    /// Make this machine a node, or take a node to the newest revision
    Up(up::Args),
    /// Verify every byte of a node against its revision, and correct what differs
    Repair(up::RepairArgs),
    /// Tell whether a node is ready, or what it waits for
    Status(status::Args),
    /// Look for the causes of a node's trouble, and give remedies
    Doctor(doctor::Args),
    /// Take this node out of its cluster, and remove what keelson put on it
    Reset(reset::Args),
    /// List the nodes that gossip knows
    Members,
    /// Look after etcd
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Run the daemon, as keelson.service does
    Run,
    /// Run the loopback proxy to the API, as keelson-api-proxy.service does
    #[command(hide = true)]
    ApiProxy(api_proxy::Args),
    /// Carry out this node's turn in a rollout, as keelson-update.service does
    #[command(hide = true)]
    ApplyUpdate,
    /// Carry out an order that the agent's API has taken, as keelson-repair.service and keelson-restore.service do
    #[command(hide = true)]
    CarryOut { service: String },
    /// Leave a service's work to the other masters, as its unit does when it stops
    #[command(hide = true)]
    HandOver(hand_over::Args),
    /// Block pods from the metadata service, as kubelet.service does
    #[command(hide = true)]
    BlockMetadata(block_metadata::Args),
    /// Ready kube-proxy's tables in nftables for its start, as kube-proxy.service does
    #[command(hide = true)]
    PrepareKubeProxy,
    /// Run gossip DNS alone, on a host outside a cluster
    Gossip(gossip::Args),
}

type Work = LocalBoxFuture<'static, Result<()>>;

fn dispatch(command: Command, output: Output) -> Work {
    match command {
        Command::Init(args) => boxed(|| init::run(args, output)),
        Command::Check(args) => boxed(|| check::run(args, output)),
        Command::Upgrade(args) => boxed(|| upgrade::run(args, output)),
        Command::Images(args) => boxed(|| images::run(args, output)),
        Command::Publish(args) => boxed(|| publish::run(args, output)),
        Command::Rollout(args) => boxed(|| rollout::run(args, output)),
        Command::Revisions(args) => boxed(|| revisions::list(args, output)),
        Command::Rollback(args) => boxed(|| revisions::rollback(args, output)),
        Command::Reboot(args) => boxed(|| reboot::run(args, output)),
        Command::Rotate(args) => boxed(|| rotate::run(args, output)),
        Command::Retire(args) => boxed(|| retire::run(args, output)),
        Command::UserData(args) => boxed(|| user_data::run(args, output)),
        Command::Kubeconfig(args) => boxed(|| kubeconfig::run(args, output)),
        Command::Credential(args) => boxed(|| credential::run(args, output)),
        Command::Health(args) => boxed(|| health::run(args, output)),
        Command::Logs(args) => boxed(|| logs::run(args, output)),
        Command::CarryOut { service } => {
            boxed(|| async move { crate::api::agent::carry_out(&up::live_root()?, &service).await })
        }
        Command::Up(args) => boxed(|| up::up(args, output)),
        Command::Repair(args) => boxed(|| up::repair(args, output)),
        Command::Status(args) => boxed(|| status::status(args, output)),
        Command::Doctor(args) => boxed(|| doctor::run(args, output)),
        Command::Reset(args) => boxed(|| reset::run(args, output)),
        Command::Members => boxed(|| status::members(output)),
        Command::Etcd(command) => boxed(|| etcd::run(command, output)),
        Command::Run => boxed(|| async move { crate::daemon::run(up::live_root()?).await }),
        Command::ApiProxy(args) => boxed(|| api_proxy::run(args)),
        Command::ApplyUpdate => boxed(|| async move { crate::tasks::update::updater::run(&up::live_root()?).await }),
        Command::HandOver(args) => boxed(|| hand_over::run(args)),
        Command::BlockMetadata(args) => boxed(|| block_metadata::run(args)),
        Command::PrepareKubeProxy => boxed(crate::cluster::pods::set_empty_chains_aside),
        Command::Gossip(args) => boxed(|| gossip::run(args)),
    }
}

/// A future is built on the stack, and that part of it stays resident. In a frame of its own, each command pays
/// only for its own future.
#[inline(never)]
fn boxed<F: Future<Output = Result<()>> + 'static>(start: impl FnOnce() -> F) -> Work {
    Box::pin(start())
}

/// What the man pages and the shell completions are made from.
pub fn command() -> clap::Command {
    Cli::command()
}

/// `version` names the commit. It comes from outside, so that a new commit does not recompile the library.
pub fn main(version: &'static str) -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let outcome = if kops::is_nodeup_call(&words) {
        log::start(false);
        run(false, boxed(|| async move { kops::nodeup(&words[1..]).await }))
    } else {
        let cli = parse(version).unwrap_or_else(|error| wrong_usage(&words, &error));
        log::start(cli.verbose);
        let outcome = run(matches!(cli.command, Command::Run), dispatch(cli.command, cli.output));
        let printed = cli.output.finish(outcome.as_ref().err());
        outcome.and(printed)
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if error.code != Some(Code::Relayed) {
                tracing::error!("{error}");
            }
            ExitCode::from(if error.kind == Kind::Invalid { 2 } else { 1 })
        }
    }
}

fn parse(version: &'static str) -> Result<Cli, clap::Error> {
    Cli::from_arg_matches_mut(&mut command().version(version).try_get_matches()?)
}

/// Also how `--help` and `--version` end.
fn wrong_usage(words: &[OsString], error: &clap::Error) -> ! {
    // clap stops at the first wrong word, which may come before `--output`.
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().to_lowercase()).collect();
    let wants_json = words.windows(2).any(|pair| ["--output", "-o"].contains(&pair[0].as_str()) && pair[1] == "json")
        || words.iter().any(|word| ["--output=json", "-ojson", "-o=json"].contains(&word.as_str()));
    if wants_json && error.use_stderr() {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let _ = Output::Json.finish(Some(&Error::invalid(cause).fix("see the command's --help")));
    }
    error.exit()
}

fn run(is_daemon: bool, work: Work) -> Result<()> {
    // Files get the modes that the plan gives them, whoever started the run.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    crate::platform::net::init();
    crate::platform::host::heap::share();
    // One thread does all the waiting; hashing and unpacking have blocking threads of their own.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if is_daemon {
        // The daemon's duties get a second one, since gossip must not stall while the node syncs a file.
        builder = tokio::runtime::Builder::new_multi_thread();
        // Its stack is as large as the first thread's. Only the part in use takes memory.
        builder.worker_threads(1).thread_stack_size(8 << 20);
    }
    let runtime = builder.enable_all().build().at("start", "the runtime")?;
    let outcome = runtime.block_on(work);
    // A name lookup or a disk that hangs must not keep the process past its time-out.
    runtime.shutdown_background();
    outcome
}
