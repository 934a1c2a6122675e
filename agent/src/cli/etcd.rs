//! `keelson etcd`

use super::Output;
use crate::base::{Error, Result, text};
use crate::etcd::{self, MemberState};
use crate::node::Known;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List etcd's members, and how each is doing
    Members,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let root = super::up::live_root()?;
    let unmade = || Error::lasting("this machine is not a master yet").fix("`keelson status` tells what it waits for");
    let Known { desired, identity, .. } = Known::own(&root).await.ok_or_else(unmade)?;
    match command {
        Command::Members => {
            let members = etcd::list_members(&root, &desired, &identity).await?;
            for listed in &desired.revision.spec.etcd.members {
                if !members.iter().any(|member| member.name == *listed) {
                    tracing::warn!("etcd.members lists {listed}, which has not joined");
                }
            }
            output.print(&members, || table(&members))
        }
    }
}

fn table(members: &[MemberState]) -> String {
    let row = |member: &MemberState| {
        let known = |value: Option<String>| value.unwrap_or_else(|| "-".into());
        [
            member.name.clone(),
            member.id.clone(),
            known(member.address.map(|address| address.to_string())),
            member.role.into(),
            member.state.into(),
            known(member.version.clone()),
            known(member.db_size.map(text::size)),
        ]
    };
    let head = ["NAME", "ID", "ADDRESS", "ROLE", "STATE", "VERSION", "SIZE"].map(String::from);
    let rows: Vec<_> = [head].into_iter().chain(members.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 7]| {
        let cells: Vec<_> = row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}", width(column))).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
