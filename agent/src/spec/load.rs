//! From a cluster.yaml to the resolved spec, or to everything that is wrong with it.

use std::path::Path;

use super::{Cluster, Problem, field, read, yaml};
use crate::base::{Result, text};

/// Any failure is one `Invalid` error, which lists every problem.
pub fn load(file: &Path) -> Result<Cluster> {
    load_with_problems(file)?.map_err(|problems| Problem::summarize(&problems, file))
}

/// The outer error is a file that cannot be read as text at all.
pub fn load_with_problems(file: &Path) -> Result<Result<Cluster, Vec<Problem>>> {
    let source = text::read(file, yaml::MOST_BYTES).map_err(|error| match file.exists() {
        true => error,
        false => error.fix("name the file, or write one with `keelson init NAME`"),
    })?;
    Ok(parse(&source, file.parent().unwrap_or(Path::new(""))))
}

/// Files that the text names are read from `folder`.
pub fn parse(source: &str, folder: &Path) -> Result<Cluster, Vec<Problem>> {
    let root = yaml::parse(source).map_err(|problem| vec![problem])?;
    field::read(&root, |root| read::cluster(root, folder))
}
