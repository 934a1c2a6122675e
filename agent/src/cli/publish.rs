//! `keelson publish`

use super::Output;
use super::operator::{ClusterArgs, Operator, StateArg};
use super::publication::{Publication, PublicationArgs};
use crate::assets::{Fetcher, Progress};
use crate::base::Result;
use crate::host::{OWN_BINARY, own_digest};
use crate::spec::Cloud;
use crate::state::{self, Draft};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    state: StateArg,
    /// Copy the assets, images, add-ons and keelson into the store, so that nodes need nothing else
    #[arg(long)]
    with_assets: bool,
    /// For a store that was put back or made anew: go past this number, which nodes have seen
    #[arg(long, value_name = "NUMBER", default_value = "0", hide_default_value = true)]
    sequence_above: u32,
    #[command(flatten)]
    publication: PublicationArgs,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let url = args.state.url()?;
    let mut operator = Operator::load(&args.cluster)?;
    let store = operator.open_state(&args.cluster, &url)?;
    operator.read_backup_credentials(&args.cluster)?;
    let draft = Draft {
        openstack: operator.lasting_credentials(),
        s3: operator.s3.clone(),
        assets_in_store: args.with_assets,
        sequence_above: args.sequence_above.into(),
        checks_versions: !args.publication.skip_version_check,
        ..operator.draft(&operator.spec)
    };
    if operator.spec.cloud == Cloud::OpenStack && draft.openstack.is_none() {
        tracing::warn!(
            "no OpenStack password or application credential was given: masters keep the one that they have"
        );
    }

    for file in operator.spec.files.iter().filter(|file| file.mode.0 & 0o004 == 0) {
        tracing::warn!(
            "{} has mode {}, but is in the clear in the store, where every node reads it",
            file.path,
            file.mode
        );
    }

    let mut copied = Vec::new();
    if args.with_assets {
        draft.check_store(store.as_ref()).await?;
        let fetcher = Fetcher::new(operator.http()?, Vec::new(), Progress::for_stderr());
        copied =
            state::copy_assets(store.as_ref(), &fetcher, &operator.spec, (OWN_BINARY.as_ref(), own_digest()?)).await?;
    }
    let published = state::publish(store.as_ref(), draft).await?;
    Publication { published, url: &url, copied }.tell(&operator, &args.publication, output).await
}
