#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| keelson_gossip::fuzz::wire(input));
