//! Anybody with the same compilers can check a release, by building it again.

use std::fs;

use keelson_tests::repository;
use tempfile::TempDir;

use crate::{dist, sh};

/// The working tree, which dist/ was built from, with new file times and with every crate downloaded anew.
/// The copy has no .git, so it is told the commit that dist/ names.
const BUILD_A_COPY: &str = r#"
    tree() { git -c safe.directory='*' -C "$source" "$@"; }
    source=$1
    mkdir 'another folder' cargo
    tree ls-files -z --cached --others --exclude-standard |
        tar -C "$source" --null -T - -c | tar -C 'another folder' -x --touch
    settings=${CARGO_HOME:-$HOME/.cargo}/config.toml
    [[ ! -f $settings ]] || cp "$settings" cargo
    unset CARGO_TARGET_DIR
    umask 077
    KEELSON_COMMIT=$("$source/dist/keelson" --version | cut -d ' ' -f 3 | tr -d '()')
    export KEELSON_COMMIT
    SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(tree log -1 --format=%ct)} CARGO_HOME=$PWD/cargo TZ=Asia/Tokyo \
        'another folder/packaging/build' amd64
"#;

#[test]
#[ignore = "long suite"]
fn a_build_from_nothing_in_another_folder_gives_the_same_files() {
    let sums = fs::read_to_string(dist("SHA256SUMS")).unwrap();
    let folder = TempDir::new().unwrap();
    sh(folder.path(), BUILD_A_COPY, &[&repository("")]).ok();
    assert_eq!(fs::read_to_string(folder.path().join("another folder/dist/SHA256SUMS")).unwrap(), sums);
}
