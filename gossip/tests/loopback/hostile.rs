//! Bad input at a node's own port.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::*;

#[tokio::test]
async fn bad_datagrams_are_dropped_and_counted_by_reason() {
    let key = Key::generate();
    let a = start(config("a", &key, &[])).await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let mut recorded = Vec::new();
    for key in [&key, &Key::generate()] {
        let recorder = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let other = start(config("b", key, &[])).await;
        other.join(vec![recorder.local_addr().unwrap()]);
        let mut buffer = [0; 1500];
        let length = recorder.recv(&mut buffer).await.unwrap();
        recorded.push(buffer[..length].to_vec());
    }
    for datagram in [b"".as_slice(), b"hello", &[1; 9000], &recorded[0], &recorded[0], &recorded[1]] {
        socket.send_to(datagram, a.address()).await.unwrap();
    }
    until("all are counted", || a.stats().dropped.total() >= 5).await;
    let dropped = a.stats().dropped;
    assert_eq!((dropped.garbage, dropped.oversized, dropped.replayed, dropped.wrong_key), (2, 1, 1, 1));
    assert_eq!(a.view().members.len(), 1);
}

#[tokio::test]
async fn bad_and_idle_connections_are_closed_and_keep_no_peer_out() {
    let key = Key::generate();
    let a = start(config("a", &key, &[])).await;
    for bytes in [b"GET / HTTP/1.1\r\nHost: a\r\n\r\n".as_slice(), &[1; 37]] {
        let mut stream = TcpStream::connect(a.address()).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    }
    until("both are counted", || (a.stats().dropped.garbage, a.stats().dropped.wrong_key) == (1, 1)).await;

    let mut idle = Vec::new();
    for _ in 0..150 {
        idle.push(TcpStream::connect(a.address()).await.unwrap());
    }
    let b = start(config("b", &key, &[&a])).await;
    until("b joins", || !resolves(&a, "b").is_empty() && !resolves(&b, "a").is_empty()).await;
}
