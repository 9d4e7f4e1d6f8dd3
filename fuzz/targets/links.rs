//! Runs [`midge_fuzz::links`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::links(input));
