//! Tells how a run is going: to `status`, the journal, systemd and the console.

use std::cell::{Cell, RefCell};
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, PoisonError};

use nix::fcntl::OFlag;

use crate::base::{Code, Error, timestamp};
use crate::machine::apply::Stopwatch;
use crate::node::{State, Status};
use crate::platform::host::Root;

/// The stages of an attempt, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Start,
    Revision,
    Identity,
    Install,
    Etcd,
    Services,
}

pub struct Announcer {
    root: Root,
    /// A dry run says nothing to anybody but its own terminal.
    records: bool,
    to_console: bool,
    pub status: RefCell<Status>,
    pub stopwatch: Stopwatch,
    stage: Cell<Stage>,
    doing: RefCell<String>,
    /// An error stays on show, rather than the next attempt's progress, until that gets further.
    failed_in: Cell<Option<Stage>>,
}

impl Announcer {
    pub fn new(root: &Root, records: bool, to_console: bool) -> Self {
        let (status, stage, failed_in) = (RefCell::default(), Cell::new(Stage::Start), Cell::new(None));
        let doing = RefCell::new("waiting for another run of keelson".into());
        let stopwatch = if records && root.is_live() { Stopwatch::of_boot(root) } else { Stopwatch::default() };
        Self { root: root.clone(), records, to_console, status, stopwatch, stage, doing, failed_in }
    }

    /// For a run that has stages of its own, and only calls [`Announcer::set`]. It goes on from the recorded status.
    pub fn resuming(root: &Root, records: bool) -> Self {
        Self { records, status: Status::peek(root).unwrap_or_default().into(), ..Self::new(root, false, false) }
    }

    pub(super) fn progress(&self, stage: Stage, doing: &str) {
        self.stage.set(stage);
        self.doing.replace(doing.into());
        self.stopwatch.stage(doing);
        // A ready node that is only being checked stays ready.
        let is_ready = || Status::peek(&self.root).is_some_and(|status| status.state == State::Ready);
        if Some(stage) <= self.failed_in.get() {
            return;
        }
        // The error is off show now, also if a new machine goes back to waiting for its downloads.
        self.failed_in.set(None);
        if self.root.is_live() && self.records && !is_ready() {
            tracing::info!("{doing}");
            self.announce(State::Waiting, doing, None);
        }
    }

    pub fn doing(&self) -> String {
        self.doing.borrow().clone()
    }

    /// An error that will be tried again.
    pub fn setback(&self, error: &Error) {
        self.failed_in.set(Some(self.stage.get()));
        let state = if error.is_transient() { State::Waiting } else { State::Failed };
        if self.announce_error(state, error) {
            tracing::warn!("{}: {error}", state.as_str());
        }
    }

    pub fn give_up(&self, error: &Error) {
        self.announce_error(State::Failed, error);
    }

    /// A run by hand that fails before it has changed anything leaves a ready node ready, with a remark.
    fn announce_error(&self, state: State, error: &Error) -> bool {
        let is_harmless = !self.to_console && self.stage.get() <= Stage::Install;
        match Status::peek(&self.root).filter(|recorded| is_harmless && recorded.state == State::Ready) {
            Some(ready) => {
                let remark = format!("unchanged, since the last run by hand failed: {}", error.message);
                let is_news =
                    self.status.replace_with(|own| Status { reason: remark.clone(), ..own.clone() }).reason != remark;
                self.record(&Status { reason: remark, fix: error.fix.clone(), ..ready });
                is_news
            }
            None => self.announce(state, &error.message, Some(error)),
        }
    }

    pub fn ready(&self) {
        self.stopwatch.ready();
        self.announce(State::Ready, "", None);
    }

    /// An image is complete, though nothing in it runs.
    pub fn baked(&self) {
        self.announce(State::Ready, "this is an image, and a machine that boots from it needs user-data", None);
    }

    /// Whether this is news.
    fn announce(&self, state: State, reason: &str, error: Option<&Error>) -> bool {
        self.status.borrow_mut().etcd_damaged = error.is_some_and(|error| error.code == Some(Code::EtcdDamaged));
        let is_news = self.set(state, reason, error.and_then(|error| error.fix.as_deref()));
        if is_news && self.to_console {
            tell_the_machine(&self.status.borrow().headline());
        }
        is_news
    }

    /// Records the status, and returns whether it is news.
    pub fn set(&self, state: State, reason: &str, fix: Option<&str>) -> bool {
        let mut status = self.status.borrow_mut();
        let since_of = |other: &Status| other.since.clone().filter(|_| other.continues(state, reason));
        let since = since_of(&status);
        let is_news = since.is_none() || (status.reason != reason && state != State::Ready);
        status.since = since.or_else(|| since_of(&Status::peek(&self.root)?)).or_else(|| Some(timestamp()));
        (status.state, status.reason, status.fix) = (state, reason.into(), fix.map(str::to_owned));
        self.record(&status);
        is_news
    }

    fn record(&self, status: &Status) {
        if self.records {
            status.record(&self.root);
        }
    }
}

/// For `systemctl status` and the console, unless it is what they were told last.
pub fn tell_the_machine(line: &str) {
    static LAST: Mutex<String> = Mutex::new(String::new());
    let line = line.replace(char::is_control, " ");
    if std::mem::replace(&mut *LAST.lock().unwrap_or_else(PoisonError::into_inner), line.clone()) == line {
        return;
    }
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Status(&line)]);
    // Without blocking: a serial line that nobody reads must not stall the boot.
    let console =
        OpenOptions::new().append(true).custom_flags((OFlag::O_NOCTTY | OFlag::O_NONBLOCK).bits()).open("/dev/console");
    let _ = console.and_then(|mut console| console.write_all(format!("keelson: {line}\n").as_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_hides_progress_only_until_an_attempt_has_passed_its_stage() {
        let announcer = Announcer::new(&Root::at("/nonexistent"), false, false);
        announcer.progress(Stage::Etcd, "joining");
        announcer.setback(&Error::transient("no master is known yet"));
        let hidden = [Stage::Install, Stage::Etcd, Stage::Services, Stage::Install].map(|stage| {
            announcer.progress(stage, "working");
            announcer.failed_in.get().is_some()
        });
        assert_eq!(hidden, [true, true, false, false]);
    }

    #[test]
    fn since_starts_again_for_another_trouble_but_not_for_another_log_line() {
        let announcer = Announcer::new(&Root::at("/nonexistent"), false, false);
        let keeps_since = |reason: &str| {
            announcer.status.borrow_mut().since = Some("long ago".into());
            announcer.setback(&Error::transient(reason));
            announcer.status.borrow().since.as_deref() == Some("long ago")
        };
        assert!(!keeps_since("kubelet is not ready: it is crashing; it last said: 10:00:01 no such flag"));
        assert!(keeps_since("kubelet is not ready: it is crashing; it last said: 10:00:02 no such flag"));
        assert!(!keeps_since("etcd does not start: 10:00:03 no space"));
        assert!(keeps_since("etcd does not start: 10:00:04 no space"));
    }
}
