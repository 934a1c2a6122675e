use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use keelson_gossip::{Names, hosts};

use super::ip;

const BLOCK: &str = "# BEGIN keelson\n10.0.0.1 n0\n# END keelson\n";

fn names(count: usize) -> Names {
    (0..count).map(|index| (format!("n{index}"), vec![ip("10.0.0.1")])).collect()
}

#[test]
fn broken_markers_become_one_block_and_every_other_line_survives() {
    let cases = [
        ("", "@"),
        ("a", "a\n@"),
        ("a\n<\nold\n>\nb\n", "a\n@b\n"),
        ("a\n<\nold\n>\nb\n<\nolder\n>\nc", "a\n@b\nc"),
        ("a\n>\nb\n<\nc\n", "a\nb\nc\n@"),
        ("a\n<\nb\n", "a\nb\n@"),
        ("<\na\n<\nold\n>\n>\nb\n", "a\n@b\n"),
        ("a\r\n < \r\nold\r\n>\r\n\r\n", "a\r\n@\r\n"),
        ("<-other\na\n>-other\n", "<-other\na\n>-other\n@"),
        ("<\nold\n>\n127.0.0.1 localhost\n", "127.0.0.1 localhost\n@"),
    ];
    let expand = |text: &str| text.replace('<', "# BEGIN keelson").replace('>', "# END keelson").replace('@', BLOCK);
    for (before, after) in cases {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, expand(before)).unwrap();
        assert!(hosts::update(file.path(), &names(1)).unwrap().written);
        assert_eq!(fs::read_to_string(&file).unwrap(), expand(after), "{before:?}");
        assert!(!hosts::update(file.path(), &names(1)).unwrap().written, "{before:?}");
    }
}

#[test]
fn the_file_keeps_its_inode_its_mode_and_bytes_that_are_not_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let theirs = b"127.0.0.1\tlocalhost \r\n# caf\xe9\n\n";
    fs::write(&file, theirs).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    let (mut held_open, before) = (File::open(&file).unwrap(), file.path().metadata().unwrap());
    for count in [50, 1] {
        hosts::update(file.path(), &names(count)).unwrap();
    }
    let (mut seen, after) = (Vec::new(), file.path().metadata().unwrap());
    held_open.read_to_end(&mut seen).unwrap();
    assert_eq!(seen, [theirs, BLOCK.as_bytes()].concat());
    assert_eq!((after.ino(), after.mode()), (before.ino(), before.mode()));
    assert!(hosts::remove(file.path()).unwrap());
    assert_eq!(fs::read(&file).unwrap(), theirs);
}

#[test]
fn two_writers_and_another_program_tear_nothing_and_a_reader_always_finds_localhost() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path();
    let (above, below) = ("127.0.0.1 localhost\n", "# BEGIN other\n10.9.9.9 theirs\n# END other\n");
    fs::write(path, [above, BLOCK, below].concat()).unwrap();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let write = |count: usize| {
            move || (0..100).try_for_each(|round| hosts::update(path, &names(count + round % 7)).map(drop))
        };
        let writers = [scope.spawn(write(1)), scope.spawn(write(100))];
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!(fs::read(path).unwrap().starts_with(above.as_bytes()));
            }
        });
        for _ in 0..50 {
            let mut other = File::options().append(true).open(path).unwrap();
            other.lock().unwrap();
            other.write_all(b"# appended\n").unwrap();
        }
        let results = writers.map(|writer| writer.join());
        done.store(true, Ordering::Relaxed);
        results.into_iter().for_each(|result| result.unwrap().unwrap());
    });
    hosts::update(path, &names(1)).unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), [above, BLOCK, below, &"# appended\n".repeat(50)].concat());
}

#[test]
fn a_name_that_another_line_gives_another_address_is_reported() {
    let file = b"10.0.0.1 n0\n10.0.0.2 other N1 # n2\n# 10.0.0.3 n2\n";
    assert_eq!(hosts::conflicts(file, &names(3)), [("n1".to_owned(), ip("10.0.0.2"))]);
}

#[test]
fn a_name_that_would_break_a_line_is_never_written() {
    let mut names = names(1);
    names.extend(["a\n10.6.6.6 api", "a b", "a#b"].map(|name| (name.to_owned(), vec![ip("10.6.6.6")])));
    assert_eq!(hosts::edit(b"", Some(&names)), BLOCK.as_bytes());
}
