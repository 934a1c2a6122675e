//! The command line: a file per command, which parses, calls and prints.

mod check;
mod gossip;
mod init;
mod log;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::base::{IoContext, Kind, Result};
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
    /// Run gossip DNS alone, on a host outside a cluster
    Gossip(gossip::Args),
}

async fn dispatch(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args, output).await,
        Command::Check(args) => check::run(args, output).await,
        Command::Gossip(args) => gossip::run(args).await,
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log::start(cli.verbose);
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::from(if error.kind == Kind::Invalid { 2 } else { 1 })
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    // One thread does all the waiting; hashing and unpacking have blocking threads of their own.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().at("start", "the runtime")?;
    let outcome = runtime.block_on(dispatch(cli.command, cli.output));
    // A name lookup or a disk that hangs must not keep the process past its time-out.
    runtime.shutdown_background();
    outcome
}
