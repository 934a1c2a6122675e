//! `keelson gossip`, as processes on loopback.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use keelson_gossip::Key;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::site::binary;

struct Agent {
    folder: TempDir,
    process: Child,
}

impl Agent {
    fn start(name: &str, key: &str, more: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        for (file, text) in [("key", key), ("names", ""), ("hosts", "127.0.0.1 localhost\n")] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let mut command = Command::new(binary());
        command.env_clear().current_dir(&folder).stderr(File::create(folder.path().join("log")).unwrap());
        command.args(["gossip", "--name", name, "--bind=127.0.0.1:0", "--key-file=key", "--publish-file=names"]);
        command.args(more).args(more.iter().all(|word| !word.starts_with("--hosts")).then_some("--hosts-file=hosts"));
        Self { process: command.spawn().unwrap(), folder }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    fn wait_for(&self, file: &str, text: &str) -> String {
        let began = Instant::now();
        while !self.read(file).contains(text) {
            assert!(began.elapsed() < Duration::from_secs(40), "no {text:?} in {file}: {}", self.read(file));
            std::thread::sleep(Duration::from_millis(10));
        }
        self.read(file)
    }

    fn address(&self) -> String {
        self.wait_for("log", "\n").lines().next().unwrap().rsplit(' ').next().unwrap().to_owned()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    fn reload(&self, file: &str, text: &str) {
        fs::write(self.folder.path().join(file), text).unwrap();
        self.signal(Signal::SIGHUP);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn names_come_change_and_go() {
    let key = Key::generate().to_base64();
    let a = Agent::start("a", &key, &[]);
    let saved_on_windows = format!("\u{feff}# the key\r\n\"{key}\"\r\n\r\n");
    let mut b = Agent::start("b", &saved_on_windows, &["--join", &a.address(), "--publish=DB.example=192.0.2.7"]);
    let block = "127.0.0.1 localhost\n# BEGIN keelson\n127.0.0.1 a\n127.0.0.1 b\n192.0.2.7 db.example\n# END keelson\n";
    a.wait_for("hosts", block);

    b.reload("names", "web = 2001:db8::1 # new\r\n");
    a.wait_for("hosts", "2001:db8::1 web\n");
    b.reload("names", "web\n");
    b.wait_for("log", "keeping the keys and names in use: names, line 1: expected NAME=IP");
    assert!(a.read("hosts").contains(" web\n"));

    b.signal(Signal::SIGTERM);
    assert_eq!(b.process.wait().unwrap().code(), Some(0));
    a.wait_for("hosts", "# BEGIN keelson\n127.0.0.1 a\n# END keelson\n");
}

#[test]
fn a_host_with_another_key_is_told_so_and_let_in_by_a_new_key_ring() {
    let [old, new] = [(); 2].map(|()| Key::generate().to_base64());
    let a = Agent::start("a", &old, &[]);
    let b = Agent::start("b", &format!("{new}\n{old}\n"), &["--join", &a.address()]);
    b.wait_for("log", "no peer answers on UDP port");
    let log = a.wait_for("log", "under another key");
    assert_eq!(log.lines().count(), 2, "one line for all the dropped packets: {log}");
    a.reload("key", &format!("{old}\n{new}\n"));
    a.wait_for("hosts", " b\n");
}

#[test]
fn bad_input_is_refused_with_its_cause_and_touches_nothing() {
    let key = Key::generate().to_base64();
    let cases: [(&str, &str, &[&str], i32, &str); 8] = [
        ("a", "", &[], 2, "key holds no key"),
        ("a", &key[..24], &[], 2, "key, line 1: the gossip key has 18 bytes"),
        ("a b", &key, &[], 2, "\"a b\" cannot be published"),
        ("a", &key, &["--publish=x\ny=192.0.2.1"], 2, "\"x\\ny\" cannot be published"),
        ("a", &key, &["--publish=x#y=192.0.2.1"], 2, "\"x#y\" cannot be published"),
        ("a", &key, &["--publish= x=192.0.2.1"], 2, "\" x\" cannot be published"),
        ("a", &key, &["--publish=x=nowhere"], 2, "not an IP address"),
        ("a", &key, &["--hosts-file=missing/hosts"], 1, "cannot update missing/hosts"),
    ];
    for (name, key_file, more, status, message) in cases {
        let mut agent = Agent::start(name, key_file, more);
        let log = agent.wait_for("log", message);
        assert_eq!(agent.process.wait().unwrap().code(), Some(status), "{log}");
        assert!(!log.contains(&key[..24]));
        assert_eq!(agent.read("hosts"), "127.0.0.1 localhost\n");
    }
}
