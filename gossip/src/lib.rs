//! Gossip DNS.
