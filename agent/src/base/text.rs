//! Text files as people really save them: with a byte-order mark, as UTF-16, with CRLF.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Error, Result};

/// Returns the text without its byte-order mark, and with `\n` for every kind of line end.
/// The error quotes nothing of the file, which may hold secrets.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err("it is UTF-32, not UTF-8".into()),
        // Without a mark, UTF-16 shows by the zero half of its first ASCII character.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    let text = normalize(&text);
    match text.split_once('\0') {
        Some((before, _)) => Err(format!("line {} holds a zero byte, so it is not text", last_line(before.as_bytes()))),
        None => Ok(text),
    }
}

/// The part of [`decode`] that is left to do for text that is UTF-8 already.
pub fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Reads and decodes a file that a person named. Every failure is an `Invalid` error, and no
/// more than `limit` bytes are read, so a wrong name for a disk image costs nothing.
pub fn read(path: &Path, limit: usize) -> Result<String> {
    decode_file(&read_bytes(path, limit)?, path)
}

pub fn decode_file(bytes: &[u8], path: &Path) -> Result<String> {
    decode(bytes).map_err(|cause| unreadable(path, &cause).fix("save it as UTF-8"))
}

/// [`read`], for a file that need not be text.
pub fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let most = (limit as u64).saturating_add(1);
    File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)).map_err(|cause| {
        unreadable(path, &cause).fix(match cause.kind() {
            io::ErrorKind::PermissionDenied => "run as a user who may read it",
            _ => "check the file's name",
        })
    })?;
    if bytes.len() > limit {
        let cause = format!("it is larger than the limit of {}", size(limit as u64));
        return Err(unreadable(path, &cause).fix("check that it is the right file"));
    }
    Ok(bytes)
}

fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read {}: {cause}", path.display()))
}

/// A limit as the manual states it: in the largest binary unit that divides it.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} bytes"),
    }
}

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes)
        .map(str::to_owned)
        .map_err(|cause| format!("line {} is not valid UTF-8", last_line(&bytes[..cause.valid_up_to()])))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "it starts as UTF-16 but does not go on so".into())
}

fn last_line(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|byte| **byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Kind;

    #[test]
    fn every_usual_way_of_saving_reads_the_same() {
        let clean = "a: é\nb: 🚢\n";
        for saved in [clean.to_owned(), clean.replace('\n', "\r\n"), clean.replace('\n', "\r")] {
            for text in [saved.clone(), format!("\u{feff}{saved}")] {
                let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
                for bytes in [text.into_bytes(), little, big] {
                    assert_eq!(decode(&bytes).as_deref(), Ok(clean));
                }
            }
        }
    }

    #[test]
    fn what_is_not_text_is_refused_by_line_and_never_quoted() {
        assert_eq!(decode(b"a: 1\npassword: caf\xe9\n").unwrap_err(), "line 2 is not valid UTF-8");
        assert_eq!(decode(b"a: 1\n\n\0").unwrap_err(), "line 3 holds a zero byte, so it is not text");
        assert!(decode(b"\xff\xfea\0b").unwrap_err().contains("UTF-16"));
    }

    #[test]
    fn reading_stops_at_the_limit() {
        let error = read(Path::new("/dev/zero"), 1 << 20).unwrap_err();
        assert_eq!(error.kind, Kind::Invalid);
        assert_eq!(error.message, "cannot read /dev/zero: it is larger than the limit of 1 MiB");
    }
}
