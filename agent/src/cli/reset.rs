//! `keelson reset`

use std::io::{self, IsTerminal};

use super::Output;
use crate::base::{Error, IoContext, Result};
use crate::reset::Reset;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// On a master, also delete its etcd member's data
    #[arg(long)]
    delete_etcd_data: bool,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let root = super::up::live_root()?;
    let reset = Reset::prepare(&root, args.delete_etcd_data).await?;
    if !args.yes {
        confirm(&reset)?;
    }
    let outcome =
        reset.carry_out().await.map_err(|error| error.context("the reset is unfinished, and can be run again"))?;
    outcome.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    output.print(&outcome, || {
        let kept = outcome.kept.iter().map(|kept| format!("kept {kept}\n"));
        outcome.done.iter().map(|done| format!("{done}\n")).chain(kept).collect()
    })
}

/// The name, rather than a yes, since the usual mistake is the wrong terminal.
fn confirm(reset: &Reset<'_>) -> Result<()> {
    eprintln!("{}", reset.consequences());
    if !io::stdin().is_terminal() {
        return Err(Error::invalid("reset asks first, and there is no terminal to ask on").fix("add --yes"));
    }
    eprint!("Type {} to go on: ", reset.name());
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).at("read", "standard input")?;
    match answer.trim().eq_ignore_ascii_case(reset.name()) {
        true => Ok(()),
        false => Err(Error::lasting(format!("that is not {}, so nothing was changed", reset.name()))),
    }
}
