//! cluster.yaml: what an operator says a cluster should be.

mod artifacts;
mod cluster;
mod group;
mod names;
mod outside;
mod ranges;

pub use artifacts::{Arch, AssetName, Assets, Download, PerArch};
pub use cluster::{API_VERSION, Api, Cloud, Cluster, Cni, Etcd, Gossip, Kubernetes, Network, OpenStack, Ports};
pub use group::{Component, ComponentName, Components, File, Group, Host, Mode, Role, Swap, Taint, Volume};
pub use names::{is_dns_name, is_label};
pub use outside::{Proxy, Registry, Trust};
pub use ranges::join_ranges;
