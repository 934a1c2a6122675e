//! Clients on a worker that run all along, and what became of their requests.

use std::collections::{BTreeMap, BTreeSet};

use keelson_tests::{Host, PATIENCE, eventually};

pub struct Traffic<'a> {
    worker: &'a Host,
    name: String,
}

impl<'a> Traffic<'a> {
    /// Writes ConfigMaps. The proxy spreads connections at random, so of eight clients some are on each master.
    pub fn writers(name: &str, clients: usize, worker: &'a Host, master: &Host) -> Self {
        worker.write("/run/writer.pem", &master.sh("cat /etc/kubernetes/pki/admin-client.{crt,key}").ok());
        Self::start(name, clients, worker, include_str!("writer.py"), &format!("{name} {clients}"))
    }

    pub fn poller(name: &str, worker: &'a Host, url: &str) -> Self {
        Self::start(name, 1, worker, include_str!("poller.py"), url)
    }

    fn start(name: &str, clients: usize, worker: &'a Host, program: &str, arguments: &str) -> Self {
        worker.write(&format!("/run/{name}.py"), program);
        let run =
            format!("systemd-run -u {name} -p StandardOutput=file:/run/{name} python3 /run/{name}.py {arguments}");
        worker.sh(&format!("rm -f /run/writer.stop; {run}")).ok();
        let traffic = Self { worker, name: name.into() };
        eventually("every client to be served", PATIENCE, || {
            let served: BTreeSet<_> = traffic.answers().into_iter().map(|(client, ..)| client).collect();
            (served.len() == clients).then_some(()).ok_or("not all are")
        });
        traffic
    }

    /// The client, the time, and the object written or the page read.
    pub fn answers(&self) -> Vec<(String, f64, String)> {
        let parse = |line: &str| {
            let mut words = line.split(' ');
            Some((words.next()?.into(), words.next()?.parse().ok()?, words.next()?.into()))
        };
        self.worker.sh(&format!("cat /run/{}", self.name)).stdout.lines().filter_map(parse).collect()
    }

    /// Stops all traffic on the worker. Returns the longest time that one of its own clients went unserved.
    pub fn stop(&self) -> f64 {
        let (name, mut last) = (&self.name, BTreeMap::new());
        let stopping = format!(
            "[ -e /run/writer.stop ] || date +%s.%N >/run/writer.stop; while systemctl -q is-active {name}; do sleep 0.2; done"
        );
        self.worker.sh(&stopping).ok();
        let stopped: f64 = self.worker.read("/run/writer.stop").trim().parse().unwrap();
        let gaps = self.answers().into_iter().filter_map(|(client, at, _)| Some(at - last.insert(client, at)?));
        let longest = gaps.fold(0.0, f64::max);
        last.values().map(|at| stopped - at).fold(longest, f64::max)
    }

    /// Returns how many were acknowledged.
    #[track_caller]
    pub fn assert_no_write_is_lost(&self, master: &Host) -> usize {
        let listing = "get configmaps --no-headers";
        let stored = eventually("the ConfigMaps", PATIENCE, || master.kubectl(listing).result());
        let (stored, writes) = (stored.split_whitespace().collect::<BTreeSet<_>>(), self.answers());
        assert!(writes.iter().all(|(.., object)| stored.contains(object.as_str())), "an acknowledged write is lost");
        writes.len()
    }
}
