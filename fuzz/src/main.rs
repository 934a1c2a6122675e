//! One program for all targets, since linking is slow. fuzz/run names the target in FUZZ_TARGET.
#![no_main]

#[cfg(not(fuzzing))]
compile_error!("build this with fuzz/run");

use std::sync::LazyLock;

use keelson_fuzz::Target;

static TARGET: LazyLock<Target> = LazyLock::new(|| Target::named(&std::env::var("FUZZ_TARGET").unwrap()));

fn start() {
    // libFuzzer's hook ends the process, even for those panics of fatfs that keelson catches.
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("/fatfs-")) {
            abort(panic);
        }
    }));
    keelson::platform::net::init();
    if let Some(corpus) = std::env::var_os("FUZZ_SEEDS") {
        TARGET.write_seeds(corpus.as_ref());
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| TARGET.check(input));
