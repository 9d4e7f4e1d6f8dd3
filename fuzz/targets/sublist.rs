//! Runs [`midge_fuzz::sublist`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::sublist(input));
