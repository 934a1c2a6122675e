//! What a machine reads from its disks before it mounts any: a config drive, and the start of a volume.
//!
//! An image is mostly zeros, so an input lists its other pieces, each after three bytes that give its place.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use keelson::machine::identity::{self, Overrides};
use keelson::machine::volume::{Brand, Content, Disk, Purpose};
use keelson::model::spec::{self, Cluster, is_label};
use keelson::platform::host::Root;
use keelson::platform::net::{Http, Policy};
use serde_json::json;

use crate::Parser;
use crate::fixture::{self, assert_printable, assert_round_trip, block_on, pieces, scratch};

pub const PARSERS: &[Parser] = &[
    Parser { name: "documents", check: |input| identify(&folder(input)), seeds: || vec![documents()] },
    Parser { name: "image", check: |input| identify(&image(input)), seeds: drives },
    Parser { name: "volume", check: volume, seeds: volumes },
];

const FILES: [&str; 3] =
    ["openstack/latest/meta_data.json", "openstack/latest/network_data.json", "ec2/latest/meta-data.json"];
const PIECE: usize = 64;
const IMAGE_SIZE: usize = 64 << 20;

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| spec::load(&fixture::path("cluster.yaml")).unwrap());
static HTTP: LazyLock<Http> = LazyLock::new(|| Http::new(&Policy::default()).unwrap());

/// Under a root and with a path as its source, this looks at nothing else.
fn identify(drive: &Path) -> bool {
    let overrides = Overrides { metadata: Some(drive.display().to_string()), ..Overrides::default() };
    let found = block_on(identity::resolve(&Root::at(scratch("root")), &CLUSTER, &overrides, &HTTP, None));
    let Ok(Some(identity)) = found else { return false };

    // These go into URLs, certificates and units.
    assert!(is_label(&identity.name) && identity.name != "localhost", "{identity:?}");
    assert!(identity.instance_id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'), "{identity:?}");
    assert!(matches!(identity.addresses[..], [one] if CLUSTER.network.nodes[0].contains(&one)), "{identity:?}");
    assert_round_trip(&identity);
    true
}

fn volume(input: &[u8]) -> bool {
    let (pieces, _) = input.as_chunks::<{ 3 + PIECE }>();
    // Without data near its start the whole disk is read, which is slow and parses nothing.
    let Some(early) = pieces.iter().rev().find(|piece| offset_of(*piece) < 1 << 20) else { return false };
    if early[3..] == [0; PIECE] {
        return false;
    }
    let disk = Disk::open(&image(input)).unwrap();
    match disk.content(&brand()).unwrap() {
        Content::Blank => panic!("a disk with data would be formatted"),
        Content::Unfinished => assert!(disk.is_marked(&brand()).unwrap()),
        Content::Foreign(what) => assert_printable(&what),
        Content::Ours(own) => {
            assert_eq!(own.uuid, brand().uuid);
            let file = File::open("image").unwrap();
            let read = |offset| {
                let mut block = vec![0; 4096];
                file.read_exact_at(&mut block, offset).map(|()| block)
            };
            let journal = own.journal(read).unwrap_or_default();
            assert!(journal.iter().all(|range| range.start <= range.end && range.end <= own.bytes));
            return !journal.is_empty();
        }
    }
    false
}

fn brand() -> Brand {
    Brand::new("fuzz", &Purpose::Etcd { members: Vec::new() })
}

fn folder(input: &[u8]) -> PathBuf {
    for (name, file) in FILES.into_iter().zip(pieces::<3>(input)) {
        fixture::write(&format!("drive/{name}"), file);
    }
    scratch("drive")
}

fn offset_of(piece: &[u8]) -> usize {
    u32::from_le_bytes([piece[0], piece[1], piece[2], 0]) as usize * PIECE % IMAGE_SIZE
}

fn image(input: &[u8]) -> PathBuf {
    let file = File::create("image").unwrap();
    file.set_len(IMAGE_SIZE as u64).unwrap();
    for piece in input.as_chunks::<{ 3 + PIECE }>().0 {
        file.write_all_at(&piece[3..], offset_of(piece) as u64).unwrap();
    }
    scratch("image")
}

/// Of the first `length` bytes of the image that `script` makes as `made`.
fn input_of(script: &str, length: usize) -> Vec<u8> {
    fixture::run(Command::new("sh").args(["-ec", &format!("rm -f made; {script}")]));
    let made = std::fs::read("made").unwrap();
    let pieces = made.as_chunks::<PIECE>().0.iter().take(length / PIECE).zip(0_u32..);
    let filled = pieces.filter(|(piece, _)| **piece != [0; PIECE]);
    filled.flat_map(|(piece, place)| [&place.to_le_bytes()[..3], &piece[..]].concat()).collect()
}

/// By the programs that Nova uses.
fn drives() -> Vec<Vec<u8>> {
    folder(&documents());
    let fat = |bits, size| format!("mkfs.vfat -C -F {bits} -n CONFIG-2 made {size}; mcopy -s -i made drive/* ::");
    let iso = "genisoimage -o made -ldots -allow-lowercase -allow-multidot -l -quiet -J -r -V config-2 drive".into();
    [iso, fat(12, 1024), fat(16, 65536), fat(32, 65536)].map(|script| input_of(&script, IMAGE_SIZE)).into()
}

fn volumes() -> Vec<Vec<u8>> {
    let uuid = keelson::machine::volume::hyphenated(&brand().uuid);
    vec![input_of(&format!("mkfs.ext4 -q -b 4096 -U {uuid} made 63M"), 4096)]
}

fn documents() -> Vec<u8> {
    let server = json!({
        "uuid": "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d", "name": "Pool-A.1", "hostname": "pool-a-1.novalocal",
        "availability_zone": "az-1", "meta": {"keelson-group": "workers", "n": 1},
    });
    let network = json!({
        "links": [
            {"id": "a", "type": "phy", "ethernet_mac_address": "fa:16:3e:00:00:01", "mtu": "9000"},
            {"id": "bond", "type": "bond", "bond_links": ["a"]},
            {"id": "v", "type": "vlan", "vlan_link": "bond", "vlan_id": 41, "vlan_mac_address": null},
        ],
        "networks": [
            {"type": "ipv4_dhcp", "link": "v", "network_id": "private", "routes": [{"netmask": "0.0.0.0"}]},
            {"type": "ipv4", "link": "a", "network_id": "storage", "ip_address": "10.77.0.9", "gateway": "10.77.0.1"},
            {"type": "ipv6", "link": "bond", "ip_address": "2001:db8::5/64", "routes": [{"network": "::/0"}]},
        ],
    });
    format!("{server}\0{network}\0{}", json!({"local-ipv4": "10.77.0.5", "public-ipv4": "203.0.113.9"})).into()
}
