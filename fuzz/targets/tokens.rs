//! Runs [`midge_fuzz::tokens`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::tokens(input));
