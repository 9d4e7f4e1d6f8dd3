//! Runs [`midge_fuzz::connection`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::connection(input));
