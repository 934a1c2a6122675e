//! Real nodes on loopback, with real files, through the public interface.

mod hostile;
mod hosts;
mod nodes;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use keelson_gossip::{Config, Gossip, Key, Trust};

fn config(name: &str, key: &Key, seeds: &[&Gossip]) -> Config {
    let mut config =
        Config::new("test", name, SocketAddr::new(ip("127.0.0.1"), 0), vec![key.clone()], Trust::SharedKey);
    config.seeds = seeds.iter().map(|seed| seed.address()).collect();
    config
}

async fn start(config: Config) -> Gossip {
    Gossip::start(config).await.unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn resolves(node: &Gossip, name: &str) -> Vec<IpAddr> {
    node.view().names.get(name).cloned().unwrap_or_default()
}

async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(40), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
