//! A block of /etc/hosts that has several writers, each of which replaces only the names that it knows.

use std::collections::{BTreeMap, BTreeSet};

use keelson_gossip::{Names, hosts};

use crate::base::{Error, Result};
use crate::machine::apply::{Applier, Change};

const HOSTS: &str = "/etc/hosts";

pub(super) fn apply(applier: &Applier<'_>, markers: [&str; 2], names: &Names, yields: bool) -> Result<Option<Change>> {
    let found = applier.root.read(HOSTS)?;
    let old = found.as_deref().unwrap_or_default();
    let mut names = names.clone();
    names.retain(|name, _| !yields || hosts::addresses_of(old, name).is_empty());
    if names.is_empty() {
        return Ok(None);
    }
    let (new, names) = (edit(old, markers, &names), &names);
    for (name, address) in hosts::conflicts(&new, names) {
        applier.report.warn(format!("another line of {HOSTS} gives {name} the address {address}, and may win"));
    }
    if new == old {
        return Ok(None);
    }
    applier.change(HOSTS, |root| match found {
        None => root.write(HOSTS, &new, 0o644),
        Some(_) => hosts::update_with(&root.follow(HOSTS), &|file| edit(file, markers, names))
            .map_err(|cause| Error::transient(cause.to_string())),
    })?;
    Ok(Some(Change::because("the block of names differs")))
}

/// One block results, at the end, unless the only one is right already. A marker without its partner is dropped.
pub fn edit(file: &[u8], [begin, end]: [&str; 2], names: &Names) -> Vec<u8> {
    let (mut outside, mut inside) = (Vec::<&[u8]>::new(), Vec::new());
    let (mut begun, mut markers) = (None, 0);
    for line in file.split_inclusive(|byte| *byte == b'\n') {
        match line.trim_ascii() {
            text if text == begin.as_bytes() => begun = Some(outside.len()),
            text if text == end.as_bytes() => inside.extend(begun.take().map_or(vec![], |at| outside.split_off(at))),
            _ => {
                outside.push(line);
                continue;
            }
        }
        markers += 1;
    }
    let inside = String::from_utf8_lossy(&inside.concat()).into_owned();
    let mut found: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    // For the C library a line ends at either of these, also within a word.
    for mut words in inside.lines().filter_map(|line| line.split(['#', '\0']).next()).map(str::split_whitespace) {
        let address = words.next().unwrap_or_default();
        words.for_each(|name| _ = found.entry(address.into()).or_default().insert(name));
    }
    let mut wanted = found.clone();
    wanted.values_mut().for_each(|listed| listed.retain(|name| !names.contains_key(*name)));
    for (name, addresses) in names {
        addresses.iter().for_each(|address| _ = wanted.entry(address.to_string()).or_default().insert(name));
    }
    wanted.retain(|_, listed| !listed.is_empty());
    if markers == 2 && wanted == found {
        return file.to_vec();
    }

    let mut edited = outside.concat().trim_ascii_end().to_vec();
    let gap = if edited.is_empty() { "" } else { "\n\n" };
    let line =
        |(address, listed): (String, BTreeSet<&str>)| format!("{address}\t{}\n", Vec::from_iter(listed).join(" "));
    edited.extend(format!("{gap}{begin}\n{}{end}\n", wanted.into_iter().map(line).collect::<String>()).bytes());
    edited
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    static LINES: [&str; 5] = ["# in", "# out\r", "", "10.0.0.7 other", "10.0.0.8 api"];

    fn edited(file: &str) -> String {
        let names = Names::from([("api".to_owned(), vec![[10, 0, 0, 2].into(), [10, 0, 0, 1].into()])]);
        String::from_utf8(edit(file.as_bytes(), ["# in", "# out"], &names)).unwrap()
    }

    #[test]
    fn other_writers_names_stay_and_ours_are_replaced() {
        let file = "127.0.0.1 localhost\n\n# in\n10.0.0.9\tapi old\n10.0.0.1\tzeta\n# out\n10.1.1.1 last";

        let expected =
            "127.0.0.1 localhost\n\n10.1.1.1 last\n\n# in\n10.0.0.1\tapi zeta\n10.0.0.2\tapi\n10.0.0.9\told\n# out\n";
        assert_eq!(edited(file), expected);
    }

    #[test]
    fn a_comment_that_begins_within_a_word_hides_none_of_our_names() {
        for rest in ["#b", "\0b"] {
            let file = format!("# in\n10.0.0.1 a{rest}\n# out\n");
            assert_eq!(edited(&file), "# in\n10.0.0.1\ta api\n10.0.0.2\tapi\n# out\n");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn any_file_gets_one_block_loses_no_name_and_is_then_left_alone(
            lines in prop::collection::vec(prop::sample::select(&LINES[..]), 0..9)
        ) {
            let file = lines.join("\n");
            let once = edited(&file);

            prop_assert_eq!((once.matches("# in").count(), once.matches("# out").count()), (1, 1));
            prop_assert!(once.contains("10.0.0.1\tapi\n10.0.0.2\tapi\n"));
            prop_assert_eq!(once.contains("other"), file.contains("other"));
            prop_assert_eq!(edited(&once), once);
        }
    }
}
