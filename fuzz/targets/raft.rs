//! Runs [`midge_fuzz::raft`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::raft(input));
