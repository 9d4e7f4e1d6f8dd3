//! Runs [`midge_fuzz::accounts`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| midge_fuzz::accounts(input));
