//! The text of a hosts file. It is handled as bytes, since other owners' lines need not be UTF-8.

use std::fmt::Write;
use std::net::IpAddr;

use crate::{Names, name};

const BEGIN: &str = "# BEGIN keelson";
const END: &str = "# END keelson";

/// `file` with exactly one block that lists `names`, or with none. Every line outside a block is kept.
///
/// A marker without its partner is dropped alone, because nobody can tell whose the lines beside it are.
/// Invalid names are left out.
pub fn edit(file: &[u8], names: Option<&Names>) -> Vec<u8> {
    let Parts { outside: lines, place: old_place, .. } = split(file);
    // The block stays where it is, unless that is above `localhost`: lines below the block move
    // with every change, and a reader could miss one in passing.
    let is_localhost = |line: &&[u8]| definitions(line).any(|(name, _)| name.eq_ignore_ascii_case("localhost"));
    let place = old_place.filter(|place| !lines.iter().skip(*place).any(is_localhost)).unwrap_or(lines.len());
    let (above, below) = lines.split_at(place);
    let mut edited = above.concat();
    if let Some(names) = names {
        if edited.last().is_some_and(|byte| *byte != b'\n') {
            edited.push(b'\n');
        }
        edited.extend(block(names).bytes());
    }
    edited.extend(below.concat());
    edited
}

/// The lines outside the block that give one of `names` an address which the block does not.
pub fn conflicts(file: &[u8], names: &Names) -> Vec<(String, IpAddr)> {
    let all = split(file)
        .outside
        .into_iter()
        .flat_map(definitions)
        .map(|(name, address)| (name.to_ascii_lowercase(), address));
    all.filter(|(name, address)| names.get(name).is_some_and(|ours| !ours.contains(address))).collect()
}

/// What the block lists.
pub fn listed(file: &[u8]) -> Names {
    let mut names = Names::new();
    for (name, address) in split(file).inside.into_iter().flat_map(definitions) {
        names.entry(name.to_ascii_lowercase()).or_default().push(address);
    }
    names
}

/// By any line of the file.
pub fn addresses_of(file: &[u8], name: &str) -> Vec<IpAddr> {
    let all = file.split(|byte| *byte == b'\n').flat_map(definitions);
    all.filter(|(defined, _)| defined.eq_ignore_ascii_case(name)).map(|(_, address)| address).collect()
}

fn block(names: &Names) -> String {
    let mut block = format!("{BEGIN}\n");
    for (name, addresses) in names.iter().filter(|(name, _)| name::is_valid(name)) {
        addresses.iter().for_each(|address| _ = writeln!(block, "{address} {name}"));
    }
    block + END + "\n"
}

struct Parts<'a> {
    /// Other owners' lines.
    outside: Vec<&'a [u8]>,
    inside: Vec<&'a [u8]>,
    /// How many of the others' lines stand above the first whole block.
    place: Option<usize>,
}

fn split(file: &[u8]) -> Parts<'_> {
    let (mut lines, mut inside) = (Vec::new(), Vec::new());
    let (mut begun, mut place) = (None, None);
    for line in file.split_inclusive(|byte| *byte == b'\n') {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if text.eq_ignore_ascii_case(BEGIN.as_bytes()) {
            begun = Some(lines.len());
        } else if !text.eq_ignore_ascii_case(END.as_bytes()) {
            lines.push(line);
        } else if let Some(start) = begun.take() {
            inside.extend(lines.drain(start..));
            place.get_or_insert(start);
        }
    }
    Parts { outside: lines, inside, place }
}

fn definitions(line: &[u8]) -> impl Iterator<Item = (&str, IpAddr)> {
    let uncommented = line.split(|byte| *byte == b'#').next().unwrap_or_default();
    let mut words =
        str::from_utf8(uncommented).unwrap_or_default().trim_start_matches('\u{feff}').split_ascii_whitespace();
    let address = words.next().and_then(|word| word.parse().ok());
    words.filter_map(move |name| Some((name, address?)))
}
