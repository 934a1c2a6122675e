//! Whether the API and etcd still answer, on a node that has been ready.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, sleep_until};

use crate::base::{Error, Result, next_beat};
use crate::etcd;
use crate::host::Root;
use crate::kube::Kube;
use crate::node::{EtcdMember, Known, State, Status, Trouble, Vitals};

const INTERVAL: Duration = Duration::from_secs(10);
const UNTIL_READY: Duration = Duration::from_secs(1);

pub(super) async fn take(root: &Root, known: &Known) -> Infallible {
    let (api, members) = (Trouble::new(root, "the API"), Trouble::new(root, "etcd"));
    let revision = &known.desired.revision;
    let kube = Kube::new(revision.spec.ports.api_proxy, &revision.cas.cluster, None);
    let mut was_well = (true, true);
    loop {
        // Until then the status itself says what is awaited.
        if !Status::peek(root).is_some_and(|status| status.state == State::Ready) {
            api.set(None);
            members.set(None);
            sleep(UNTIL_READY).await;
            continue;
        }
        let asking = async { kube.as_ref().map_err(Error::clone)?.is_ready().await };
        let (answer, survey) = tokio::join!(asking, survey_etcd(root, known));
        let answer = answer.map_err(|error| {
            let fix =
                format!("see `keelson status` on the masters, and open TCP port {} to them", revision.spec.ports.api);
            Error::passing(format!("no master answers ({})", error.message)).fix(fix)
        });
        // One miss is a restart or a change of leader.
        api.set(answer.as_ref().err().filter(|_| !was_well.0));
        members.set(survey.as_ref().err().filter(|_| !was_well.1));
        was_well = (answer.is_ok(), survey.is_ok());
        sleep_until(next_beat(INTERVAL)).await;
    }
}

async fn survey_etcd(root: &Root, known: &Known) -> Result<()> {
    if known.desired.keys().is_none() {
        return Ok(());
    }
    let listed = etcd::list_members(root, &known.desired, &known.identity).await;
    let brief = |member: &etcd::MemberState| EtcdMember {
        name: member.name.clone(),
        role: member.role.into(),
        state: member.state.into(),
        db_size: member.db_size,
    };
    Vitals::update(root, |vitals| vitals.etcd = listed.iter().flatten().map(brief).collect());
    let unwell = listed?.into_iter().filter(|member| member.state != "healthy");
    let unwell: Vec<_> = unwell.map(|member| format!("member {} is {}", member.name, member.state)).collect();
    match unwell.is_empty() {
        true => Ok(()),
        false => {
            Err(Error::passing(unwell.join(", "))
                .fix("see `keelson etcd members`, and `keelson status` on that master"))
        }
    }
}
