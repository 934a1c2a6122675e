//! Two nodes on loopback: one publishes a name, and the other resolves it.
//!
//! cargo run --package keelson-gossip --example two_nodes

use keelson_gossip::{Config, Gossip, Key, Record, Trust};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (key, any_port) = (Key::generate(), "127.0.0.1:0".parse()?);
    let config = |name| Config::new("example", name, any_port, vec![key.clone()], Trust::SharedKey);

    let server = Gossip::start(config("server")).await?;
    server.publish(vec![Record::new("db.example", "192.0.2.7".parse()?)])?;

    let client = Gossip::start(config("client")).await?;
    client.join(vec![server.address()]);
    let mut views = client.watch();
    let view = views.wait_for(|view| view.names.contains_key("db.example")).await?.clone();
    for (name, addresses) in &view.names {
        println!("{name} is {addresses:?}");
    }

    server.leave().await;
    views.wait_for(|view| !view.names.contains_key("db.example")).await?;
    println!("server has left, and db.example with it");
    Ok(())
}
