//! Carries out a plan's tasks in their order. The common steps go to the applier.

mod files;
pub(super) mod hosts;
mod jobs;
mod packages;

use super::task::{Job, Task, common};
use crate::base::Result;
use crate::machine::apply::{Applier, Change, Issuer, Reader};
use crate::platform::host::command;

/// Beside the first stage, since a package may bring files that the plan replaces.
pub async fn install_packages(applier: &Applier<'_>, tasks: &[Task]) -> Result<()> {
    for task in tasks.iter().filter(|_| applier.root.is_live()) {
        if let Task::Packages { manager, needed, wanted } = task {
            note(applier, task, packages::apply(applier, *manager, needed, wanted).await?);
        }
    }
    Ok(())
}

/// Adds a task for each file or link that an earlier plan wrote and this one lacks.
pub fn add_removals(applier: &Applier<'_>, tasks: &mut Vec<Task>) -> Result<()> {
    let mut steps = common(tasks);
    let planned = steps.len();
    applier.add_removals(&mut steps)?;
    tasks.extend(steps.into_iter().skip(planned).map(Task::Common));
    Ok(())
}

/// The second stage.
pub async fn configure(applier: &Applier<'_>, tasks: &[Task]) -> Result<()> {
    watch(applier, tasks);
    write(applier, tasks).await
}

/// The second stage for a `part` of the plan that cannot wait. Its files and their readers are noted as for `all`.
pub async fn configure_ahead(applier: &Applier<'_>, part: &[Task], all: &[Task]) -> Result<()> {
    applier.add_removals(&mut common(all))?;
    watch(applier, all);
    write(applier, part).await
}

/// Beside the third stage: the jobs among `tasks`, side by side.
pub async fn run_jobs(applier: &Applier<'_>, tasks: &[Task]) -> Result<()> {
    if applier.root.is_live() { jobs::apply(applier, tasks).await } else { Ok(()) }
}

fn watch(applier: &Applier<'_>, tasks: &[Task]) {
    let reader = |job: &Job| Reader { name: job.name.clone(), inputs: job.inputs.clone() };
    applier.watch(&common(tasks), tasks.iter().filter_map(Task::job).map(reader).collect());
}

async fn write(applier: &Applier<'_>, tasks: &[Task]) -> Result<()> {
    let writes = async {
        for task in tasks {
            write_task(applier, task).await?;
        }
        Ok(())
    };
    applier.configure_with(&common(tasks), writes).await
}

fn note(applier: &Applier<'_>, task: &Task, change: Option<Change>) {
    let (kind, name) = task.label();
    applier.report.note(kind, name, change);
}

async fn write_task(applier: &Applier<'_>, task: &Task) -> Result<()> {
    let change = match task {
        Task::Common(step) => return applier.write_step(step, &Issuer::Nobody).await,
        Task::Copies { from, to, .. } => files::copies(applier, from, to)?,
        Task::Data { path, mode, owner, bytes } => files::data(applier, path, *mode, *owner, bytes)?,
        Task::Placeholder { path, mode } => files::placeholder(applier, path, *mode)?,
        Task::Ownership { path, owner } => files::ownership(applier, path, *owner)?,
        Task::User { name, uid, home } if applier.root.is_live() => user(applier, name, *uid, home).await?,
        Task::Hosts { begin, end, names, yields } => hosts::apply(applier, [begin, end], names, *yields)?,
        Task::User { .. } | Task::Packages { .. } | Task::Job(_) => return Ok(()),
    };
    note(applier, task, change);
    Ok(())
}

async fn user(applier: &Applier<'_>, name: &str, uid: u32, home: &str) -> Result<Option<Change>> {
    let accounts = applier.root.text("/etc/passwd").unwrap_or_default();
    if accounts.lines().any(|line| line.split(':').next() == Some(name)) {
        return Ok(None);
    }
    if !applier.dry_run {
        // Files are given to the number, so it does no harm if another name has it too.
        let account = ["--non-unique", "--uid", &uid.to_string(), "--shell", "/sbin/nologin"];
        command::run("useradd", &[&account[..], &["--no-create-home", "--home-dir", home, name]].concat()).await?;
    }
    Ok(Some(Change::because("missing")))
}
