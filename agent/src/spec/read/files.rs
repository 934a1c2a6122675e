//! `files`: the operator's own files on nodes.

use std::collections::BTreeMap;
use std::path::Path;

use super::paths;
use crate::plan::paths::registry_hosts;
use crate::spec::field::Field;
use crate::spec::problem::{Flaw, quoted, suggest};
use crate::spec::yaml::Value;
use crate::spec::{File, Group, Host, Mode, Registry};

/// Each file is compared with every other.
const MOST_FILES: usize = 1000;

pub fn read(
    field: &Field,
    groups: &BTreeMap<String, Group>,
    host: &Host,
    registries: &BTreeMap<String, Registry>,
) -> Vec<File> {
    let items = field.items();
    if items.len() > MOST_FILES {
        field.refuse(format!("lists more than the limit of {MOST_FILES} files"), "put them in the node's image");
        return Vec::new();
    }
    let mut files: Vec<(&Field, File)> = Vec::new();
    for item in &items {
        let [path, content, mode, only] = item.fields(["path", "content", "mode", "groups"]);
        let file = File {
            path: path.required("say where the file goes").parse(|text| paths::file(text, host)).unwrap_or_default(),
            content: content.required("give its text, or \"\" for an empty file").text().unwrap_or_default().into(),
            mode: read_mode(&mode).unwrap_or(Mode(0o644)),
            groups: only.list(|name| known_group(name, groups)),
        };
        // Without its path, or with a group misspelled, there is no telling what it clashes with.
        if file.path.is_empty() || file.groups.len() != only.items().len() {
            continue;
        }
        if let Some((earlier, other)) = files.iter().find(|(_, other)| clash(&file, other)) {
            let message = format!("clashes with {} of {}", quoted(&other.path), earlier.path());
            path.refuse(message, "keep one, or give the two different `groups`");
        }
        let mounts = groups.iter().filter(|(name, _)| file.groups.is_empty() || file.groups.contains(name));
        if mounts.flat_map(|(_, group)| &group.volumes).any(|volume| Path::new(&volume.path).starts_with(&file.path)) {
            path.refuse("is a folder that a volume needs", "choose another path");
        }
        let mut mirrored = registries.iter().filter(|(_, registry)| !registry.mirrors.is_empty());
        if let Some((name, _)) = mirrored.find(|(name, _)| paths::nest(&file.path, &registry_hosts(name))) {
            let message = format!("keelson writes `{}` itself", registry_hosts(name));
            path.refuse(message, format!("list the mirrors of {name} in your file, and not under `registries`"));
        }
        files.push((item, file));
    }
    files.into_iter().map(|(_, file)| file).collect()
}

fn clash(one: &File, other: &File) -> bool {
    paths::nest(&one.path, &other.path)
        && (one.groups.is_empty()
            || other.groups.is_empty()
            || one.groups.iter().any(|name| other.groups.contains(name)))
}

fn known_group(name: &str, groups: &BTreeMap<String, Group>) -> Result<String, Flaw> {
    // With no groups at all, that is the one problem to report.
    if groups.is_empty() || groups.contains_key(name) {
        return Ok(name.to_owned());
    }
    let known: Vec<_> = groups.keys().map(String::as_str).collect();
    Err(Flaw::new(format!("there is no group {}", quoted(name)), suggest(name, &known)))
}

fn read_mode(field: &Field) -> Option<Mode> {
    /// A tool that rewrites YAML turns an unquoted 0644 into 420, which is valid octal too.
    const USUAL: [u32; 9] = [0o400, 0o500, 0o550, 0o555, 0o640, 0o644, 0o660, 0o664, 0o777];
    let is_unquoted = matches!(field.value(), Some(Value::Scalar { plain: true, .. }));
    field.parse(|text| {
        let decimal = text.parse().ok().filter(|bits| is_unquoted && !text.starts_with('0') && USUAL.contains(bits));
        if let Some(bits) = decimal {
            let suggestion = format!("write \"{}\" if it is decimal, or \"0{text}\" if it is octal", Mode(bits));
            return Err(Flaw::new(format!("{} can be read in two ways", quoted(text)), suggestion));
        }
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let mode = Mode::try_from(digits.to_owned()).ok().filter(|_| digits.len() >= 3 && !digits.starts_with('+'));
        mode.ok_or_else(|| Flaw::new(format!("{} is not a mode", quoted(text)), "write it in octal, such as \"0644\""))
    })
}
