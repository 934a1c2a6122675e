//! Names the commit that is being compiled.
//!
//! It is a macro, so that a new commit recompiles only the file that calls it. A build script would recompile the
//! library too. The crate git-version would name the commit of any repository that a source archive is unpacked in.

mod tree;

use std::env;
use std::path::PathBuf;

use proc_macro::TokenStream;

use tree::{DIGITS, checked_out, shortened};

const VARIABLE: &str = "KEELSON_COMMIT";

/// Expands to a text such as `0.2.0 (0123456789ab)`.
#[proc_macro]
pub fn version(_: TokenStream) -> TokenStream {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo names the package's folder"));
    let (name, inputs) = match env::var(VARIABLE).unwrap_or_default().as_str() {
        "" => checked_out(&package.join("..")).unwrap_or_else(|| ("unknown commit".into(), Vec::new())),
        given => match shortened(given) {
            Some(name) => (name, Vec::new()),
            None => {
                let message = format!("{VARIABLE} is {given:?}; give at least {DIGITS} digits of a commit's hash");
                return format!("compile_error!({message:?})").parse().expect("it is Rust");
            }
        },
    };
    // cargo compiles the caller again when a variable or a file that it read has changed.
    let inputs = String::from_iter(inputs.iter().map(|file| format!("const _: &[u8] = include_bytes!({file:?});")));
    let text = format!(r#"concat!(env!("CARGO_PKG_VERSION"), " ({name})")"#);
    format!("{{ const _: Option<&str> = option_env!({VARIABLE:?}); {inputs} {text} }}").parse().expect("it is Rust")
}
