//! `keelson block-metadata`, which kubelet.service runs before kubelet.

use crate::base::Result;

#[derive(clap::Args)]
pub struct Args {
    /// A metadata service to block beside the usual addresses
    #[arg(value_name = "HOST:PORT")]
    unusual: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    crate::pods::block_metadata(args.unusual.as_deref()).await
}
