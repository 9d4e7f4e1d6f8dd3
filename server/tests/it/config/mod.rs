//! Config files and flags, from text to `Options`.

mod accounts;
mod errors;
mod flags;
mod interfaces;
mod keys;
mod manual;
mod protections;
mod syntax;
mod transforms;

use std::fs;
use std::path::Path;

use midge_server::config::Options;

#[track_caller]
fn options(text: &str) -> Options {
    Options::from_config_text(text).unwrap_or_else(|error| panic!("{}", error.report()))
}

#[track_caller]
fn refusal(text: &str) -> String {
    Options::from_config_text(text).expect_err(text).to_string()
}

#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    for (text, reason) in cases {
        let refusal = refusal(text);
        assert!(refusal.contains(reason), "{text:?} gave {refusal:?}, without {reason:?}");
    }
}

/// Writes a new certificate and its key as `<name>.pem` and `<name>-key.pem`.
pub fn issue(folder: &Path, name: &str) {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(folder.join(format!("{name}.pem")), issued.cert.pem()).unwrap();
    fs::write(folder.join(format!("{name}-key.pem")), issued.signing_key.serialize_pem()).unwrap();
}
