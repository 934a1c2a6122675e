//! Asks git what a source tree holds.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Fixed, since git's own abbreviation differs between clones.
pub const DIGITS: usize = 12;
const DIRTY: &str = "-dirty";

pub fn shortened(commit: &str) -> Option<String> {
    let (hash, mark) = commit.strip_suffix(DIRTY).map_or((commit, ""), |hash| (hash, DIRTY));
    let start = hash.get(..DIGITS).filter(|_| hash.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
    Some(start.to_ascii_lowercase() + mark)
}

/// The name of what `tree` holds, and the files that change when that name does.
pub fn checked_out(tree: &Path) -> Option<(String, Vec<PathBuf>)> {
    let git = |words: &[&str]| {
        // Left alone, git would look for a repository in the folders above.
        let only_here = ["--git-dir=.git", "--work-tree=.", "--no-optional-locks"];
        let output = Command::new("git").current_dir(tree).args(only_here).args(words).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let mut name = shortened(&git(&["rev-parse", "--verify", "HEAD"])?)?;
    let branch = git(&["rev-parse", "--symbolic-full-name", "HEAD"])?;
    let mut inputs = vec!["HEAD", "logs/HEAD", &branch];
    if !git(&["status", "--porcelain", "--untracked-files=no"])?.is_empty() {
        name += DIRTY;
        inputs.push("index");
    }
    let found = |input| Some(tree.join(git(&["rev-parse", "--git-path", input])?)).filter(|file| file.is_file());
    Some((name, inputs.into_iter().filter_map(found).collect()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn sh(folder: &Path, script: &str) -> String {
        let script = format!(r#"commit() {{ git -c user.name=a -c user.email=a@b commit -qam a; }}; {script}"#);
        let output = Command::new("sh").current_dir(folder).args(["-ec", &script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn a_tree_is_named_by_its_own_commit_and_each_new_name_changes_an_input() {
        let folder = tempfile::tempdir().unwrap();
        let first = folder.path().join("first");
        sh(
            folder.path(),
            "git init -q first; cd first; touch file; git add file; commit; git worktree add -q ../second",
        );
        for tree in [&first, &folder.path().join("second")] {
            let head = || sh(tree, "git rev-parse HEAD")[..12].to_owned();
            let name = || checked_out(tree).unwrap().0;
            let is_noticed = |script| {
                let inputs = checked_out(tree).unwrap().1;
                let read = || Vec::from_iter(inputs.iter().map(|file| fs::read(file).ok()));
                let before = read();
                sh(tree, script);
                read() != before
            };
            // cargo leaves this file in its checkouts.
            sh(tree, "touch .cargo-ok");
            assert_eq!(name(), head());
            assert!(is_noticed("echo >>file; commit"));
            assert_eq!(name(), head());
            sh(tree, "echo >>file; git add file");
            assert_eq!(name(), head() + "-dirty");
            assert!(is_noticed("git checkout -q HEAD file"));
            assert_eq!(name(), head());
        }

        sh(&first, "mkdir unpacked");
        assert_eq!(checked_out(&first.join("unpacked")), None);
    }

    #[test]
    fn a_given_commit_is_a_hash() {
        assert_eq!(shortened("0123456789ABCDEF").unwrap(), "0123456789ab");
        assert_eq!(shortened("0123456789ab-dirty").unwrap(), "0123456789ab-dirty");
        for wrong in ["0123456", "v0.2.0", "0123456789ab\")", "-dirty"] {
            assert_eq!(shortened(wrong), None, "{wrong}");
        }
    }
}
