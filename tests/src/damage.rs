//! Harm to a running etcd's files that it does not notice.

use crate::Host;

/// Flips one bit in every copy of `text` in the database.
pub fn flip_bits_in_etcd(master: &Host, text: &str) {
    let flip = r#"
import mmap, re, sys
with open("/var/lib/etcd/member/snap/db", "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
    places = [found.start() for found in re.finditer(sys.argv[1].encode(), data)]
    assert places
    for place in places:
        data[place] ^= 2
"#;
    master.sh_with_input(&format!("python3 - '{text}'"), flip).ok();
}
