//! Which services going from one plan to another restarts.

use super::{Paths, Step};

pub fn restarts(old: &[Step], new: &[Step], paths: &Paths) -> Vec<&'static str> {
    let differing = new.iter().filter(|step| !old.contains(step)).chain(old.iter().filter(|step| !new.contains(step)));
    let written = |step: &Step| match step {
        Step::File { path, .. } => Some(path.clone()),
        Step::Programs { name, .. } => Some(paths.program(name)),
        other => other.certificate_file(),
    };
    let changed: Vec<_> = differing.filter_map(written).collect();
    let services = new.iter().filter_map(Step::service);
    services
        .filter(|service| service.inputs.iter().any(|input| changed.contains(input)))
        .map(|service| service.name)
        .collect()
}
