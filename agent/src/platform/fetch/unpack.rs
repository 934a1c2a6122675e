//! Unpacks a .tar.gz that nobody has verified yet.
//!
//! It writes only files, folders and links that stay inside the tree, never through a link,
//! with modes 0755 and 0644 and the running user as the owner, and within fixed limits.

use std::cell::Cell;
use std::fs;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::symlink;
use std::path::{Component, Path};

use flate2::bufread::MultiGzDecoder;
use tar::{Archive, Entry, EntryType};

use super::manifest::{Content, Entries, PREFIX};
use super::writer::{BUFFER, Writer};
use crate::base::{Error, IoContext, Result, text};

const MOST_BYTES: u64 = 1 << 30;
const MOST_ENTRIES: usize = 10_000;
const LONGEST_PATH: usize = 512;

/// The tar reader holds an entry's long name and attributes in memory, whatever their size.
const MOST_HEADER_BYTES: u64 = 64 << 10;

/// Unpacks into `tree`, which is an empty folder.
pub fn unpack(compressed: impl Read, tree: &Path, strip: usize) -> Result<Entries> {
    let allowance = Cell::new(MOST_HEADER_BYTES);
    let inflated = MultiGzDecoder::new(BufReader::with_capacity(BUFFER, compressed));
    let mut archive = Archive::new(Metered { reader: inflated, allowance: &allowance });
    let mut unpacker = Unpacker { tree, strip, entries: Entries::new(), buffer: vec![0; BUFFER] };
    let mut total = 0u64;
    for (index, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        total = total.saturating_add(entry.size());
        if total > MOST_BYTES {
            return Err(refused(format!("it unpacks to more than the limit of {}", text::size(MOST_BYTES))));
        }
        allowance.set(entry.size() + MOST_HEADER_BYTES);
        unpacker.take(&mut entry)?;
        io::copy(&mut entry, &mut io::sink()).map_err(unreadable)?;
        if index.max(unpacker.entries.len().saturating_sub(1)) >= MOST_ENTRIES {
            return Err(refused(format!("it has more than the limit of {MOST_ENTRIES} entries")));
        }
    }
    Ok(unpacker.entries)
}

pub fn refused(cause: String) -> Error {
    Error::permanent(cause).fix("pin a .tar.gz that is laid out as the project's own releases are")
}

fn unreadable(cause: io::Error) -> Error {
    let cause: String = cause.to_string().chars().take(120).flat_map(char::escape_debug).collect();
    refused(format!("it is not a sound .tar.gz: {cause}"))
}

struct Metered<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too large"))?);
        Ok(count)
    }
}

struct Unpacker<'a> {
    tree: &'a Path,
    strip: usize,
    entries: Entries,
    buffer: Vec<u8>,
}

impl Unpacker<'_> {
    fn take(&mut self, entry: &mut Entry<impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            return Ok(());
        }
        let Some(name) = self.place(&entry.path().map_err(unreadable)?)? else { return Ok(()) };
        let refuse = |why: &str| Err(refused(format!("its entry {name:?} {why}")));
        for (end, _) in name.match_indices('/') {
            self.make_folder(&name[..end])?;
        }
        if kind.is_dir() {
            return self.make_folder(&name);
        }
        if self.entries.contains_key(&name) {
            return refuse("comes twice");
        }
        let path = self.tree.join(&name);
        let target = entry.link_name().map_err(unreadable)?.unwrap_or_default().into_owned();
        let content = match kind {
            EntryType::Regular | EntryType::Continuous => self.write_file(entry, &path)?,
            EntryType::Symlink if stays_inside(&name, &target) => {
                symlink(&target, &path).at("write", &path)?;
                Content::Link { target }
            }
            EntryType::Symlink => return refuse("is a link that leads outside its folder"),
            EntryType::Link => match self.place(&target)?.and_then(|original| self.entries.get_key_value(&original)) {
                Some((original, content @ Content::File { .. })) => {
                    fs::hard_link(self.tree.join(original), &path).at("write", &path)?;
                    content.clone()
                }
                _ => return refuse("is a hard link to no file of the archive"),
            },
            _ => return refuse("is neither a file, a folder nor a link"),
        };
        self.entries.insert(name, content);
        Ok(())
    }

    /// Where a path of the archive goes in the tree; `None` if nothing is left after stripping.
    fn place(&self, path: &Path) -> Result<Option<String>> {
        let Some(path) = path.to_str().filter(|path| path.len() <= LONGEST_PATH && !path.contains('\0')) else {
            return Err(refused(format!("an entry's name is not UTF-8, or is longer than {LONGEST_PATH} bytes")));
        };
        let parts = path.split('/').filter(|part| !["", "."].contains(part));
        if path.starts_with('/') || parts.clone().any(|part| part == "..") {
            return Err(refused(format!("its entry {path:?} leads outside its folder")));
        }
        match parts.skip(self.strip).collect::<Vec<_>>().join("/") {
            name if name.starts_with(PREFIX) => Err(refused(format!("its entry {path:?} has a name of keelson's own"))),
            name => Ok(Some(name).filter(|name| !name.is_empty())),
        }
    }

    fn make_folder(&mut self, name: &str) -> Result<()> {
        match self.entries.get(name) {
            Some(Content::Folder) => Ok(()),
            Some(_) => Err(refused(format!("it writes through {name:?}, which is not a folder"))),
            None => {
                self.entries.insert(name.to_owned(), Content::Folder);
                fs::create_dir(self.tree.join(name)).at("create", self.tree.join(name))
            }
        }
    }

    fn write_file(&mut self, entry: &mut Entry<impl Read>, path: &Path) -> Result<Content> {
        let mode = if entry.header().mode().map_err(unreadable)? & 0o111 == 0 { 0o644 } else { 0o755 };
        let mut writer = Writer::open(path, true).at("create", path)?;
        writer.reserve(entry.size()).at("write", path)?;
        while let count @ 1.. = entry.read(&mut self.buffer).map_err(unreadable)? {
            writer.append(&self.buffer[..count]).at("write", path)?;
        }
        if writer.length() != entry.size() {
            return Err(unreadable(io::ErrorKind::UnexpectedEof.into()));
        }
        let sha256 = writer.digest();
        writer.seal(mode).at("write", path)?;
        Ok(Content::File { sha256, mode })
    }
}

/// A target may climb through the real folders above its link, and then only descend: a `..`
/// after a name could climb from wherever another link leads.
fn stays_inside(name: &str, target: &Path) -> bool {
    let parts = target.components().filter(|part| *part != Component::CurDir);
    let climbs = parts.clone().take_while(|part| *part == Component::ParentDir).count();
    target.to_str().is_some_and(|text| (1..=LONGEST_PATH).contains(&text.len()))
        && climbs <= name.matches('/').count()
        && parts.skip(climbs).all(|part| matches!(part, Component::Normal(_)))
}
