//! Runs [`midge_fuzz::headers`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::headers(input));
