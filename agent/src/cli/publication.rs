//! What a command that publishes tells: what has changed, what that restarts where, and how the rollout went.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Output;
use super::operator::Operator;
use super::watcher::{WatchArgs, Watcher, verdict};
use crate::base::Result;
use crate::node::Impact;
use crate::rollout::State;
use crate::spec::{Cluster, Start};
use crate::state::Published;
use crate::store::StoreUrl;

#[derive(clap::Args)]
pub struct PublicationArgs {
    /// Follow the rollout to its end, and fail if it halts
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    watch: WatchArgs,
    /// Allow a skipped minor version or an older etcd; each node still checks against what runs
    #[arg(long)]
    pub skip_version_check: bool,
}

pub struct Publication<'a> {
    pub published: Published,
    pub url: &'a StoreUrl,
    /// The assets that went into the store.
    pub copied: Vec<String>,
}

impl Publication<'_> {
    pub async fn tell(&self, operator: &Operator, args: &PublicationArgs, output: Output) -> Result<()> {
        let Published { pointer, changed, revision, previous, .. } = &self.published;
        let (changes, impacts) = (self.changes(), self.impacts());
        if let Some(field) = previous.as_ref().and_then(|previous| revision.spec.unrollable_since(&previous.spec)) {
            tracing::warn!("{field} cannot change one node at a time, so running nodes will refuse it in a rollout");
        }
        let restarts: BTreeMap<_, _> = impacts.iter().map(|(group, impact)| (group, &impact.restarts)).collect();
        let drains: Vec<_> = impacts.iter().filter(|(_, impact)| impact.needs_drain).map(|(group, _)| group).collect();
        let mut result = json!({
            "revision": pointer.revision, "sequence": pointer.sequence, "changed": changed, "changes": changes,
            "restarts": restarts, "drains": drains,
        });
        let text = || {
            let headline = if *changed { "published" } else { "nothing changed:" };
            let mut text =
                format!("{headline} revision {} (sequence {}) in {}\n", pointer.revision, pointer.sequence, self.url);
            text.extend(changes.iter().map(|change| format!("  {change}\n")));
            text.extend(
                impacts.iter().map(|(group, impact)| format!("{group}: {}\n", describe(impact, &revision.spec))),
            );
            if !impacts.is_empty() && revision.spec.updates.start == Start::Manual {
                text += "`keelson rollout start` rolls it out\n";
            }
            text
        };
        if !args.wait {
            return output.print(&result, text);
        }

        // Text comes before the wait, and JSON after it, so that it is one document.
        if output == Output::Text {
            output.print(&result, text)?;
        }
        let watching = async {
            Watcher::of(operator, &args.watch).await?.until(pointer.sequence, |view| view.state == State::Done).await
        };
        let view = watching.await;
        result["rollout"] = json!(view.as_ref().ok());
        output.print(&result, String::new)?;
        if let Some(view) = view.as_ref().ok().filter(|view| view.sequence > pointer.sequence) {
            tracing::warn!("revision {} was published meanwhile, and took its place", view.revision.short());
        }
        verdict(&view?)
    }

    fn changes(&self) -> Vec<String> {
        let Published { revision, previous, .. } = &self.published;
        let mut changes = Vec::new();
        if let Some(previous) = previous {
            changes = differences_of(&previous.spec, &revision.spec);
            changes
                .extend((previous.sealed != revision.sealed).then(|| "the sealed secrets or credentials".to_owned()));
        }
        changes.extend(self.copied.iter().map(|name| format!("{name}: copied into the store")));
        changes
    }

    /// By group, for nodes that are on the revision before.
    fn impacts(&self) -> BTreeMap<&String, Impact> {
        let Published { changed, revision, sealed, previous, previous_sealed, .. } = &self.published;
        let Some(previous) = previous.as_ref().filter(|_| *changed) else { return BTreeMap::new() };
        let (old, new) = ((previous, previous_sealed.as_ref()), (revision, Some(sealed)));
        let groups = revision.spec.groups.keys().filter(|group| previous.spec.groups.contains_key(*group));
        groups.filter_map(|group| Some((group, Impact::on_group(old, new, group).ok()?))).collect()
    }
}

fn describe(impact: &Impact, spec: &Cluster) -> String {
    let restarts = if impact.restarts.is_empty() { "nothing".into() } else { impact.restarts.join(", ") };
    let backup = if impact.touches_etcd && spec.backups.enabled { "backs etcd up, " } else { "" };
    format!("{backup}{}restarts {restarts}", if impact.needs_drain { "drains, " } else { "" })
}

pub fn differences_of(old: &Cluster, new: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    differences("", &json!(old), &json!(new), &mut lines);
    lines
}

/// A line for each field that differs. Values that may be long or private are not shown.
fn differences(path: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let is_shown = |value: &Value| {
        !value.is_object()
            && value.to_string().len() <= 80
            && !path.ends_with("urls")
            && !["files", "addons"].contains(&path)
    };
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            for name in old_fields.keys().chain(new_fields.keys()).collect::<BTreeSet<_>>() {
                differences(&below(name), &old[name], &new[name], lines);
            }
        }
        (Value::Null, Value::Object(_)) => differences(path, &json!({}), new, lines),
        (_, Value::Null) => lines.push(format!("{path}: removed")),
        (Value::Null, _) if is_shown(new) => lines.push(format!("{path}: {new}")),
        _ if is_shown(old) && is_shown(new) => lines.push(format!("{path}: {old} -> {new}")),
        _ => lines.push(format!("{path}: changed")),
    }
}
