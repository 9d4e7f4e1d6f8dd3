//! The manual says what the code does.

use std::fs;
use std::path::{Path, PathBuf};

use midge_server::config::Command;

use super::{issue, options};

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")
}

#[test]
fn the_reference_of_keys_and_flags_is_current() {
    let page = fs::read_to_string(docs().join("configuration.md")).unwrap();
    let help = |flag| match Command::parse([flag]) {
        Ok(Command::Help(text)) => text,
        other => panic!("{other:?}"),
    };
    assert!(
        page.ends_with(&help("--help_config")),
        "replace the end of the page with --help_config"
    );
    let help = help("--help");
    let flags =
        help.split([' ', ',', ']', ';', '=', '\n']).filter_map(|word| word.strip_prefix("--"));
    for flag in flags {
        assert!(
            page.contains(&format!("-{flag}`")) || page.contains(&format!("-{flag} ")),
            "--{flag} is missing"
        );
    }
}

#[test]
fn the_configs_in_the_manual_load() {
    for name in ["configuration.md", "accounts.md", "streams.md", "leafnodes.md"] {
        let page = fs::read_to_string(docs().join(name)).unwrap();
        let blocks: Vec<_> =
            page.split("```conf\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!blocks.is_empty());
        blocks.into_iter().for_each(|block| drop(options(block)));
    }
}

#[test]
fn the_example_configs_pass_the_check() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path(), "node");
    issue(folder.path(), "ca");
    for name in ["single.conf", "cluster-tls.conf", "accounts.conf"] {
        let path = docs().join("examples").join(name);
        let secrets =
            ["APP", "SHOP", "BILLING", "ADMIN"].map(|user| (format!("{user}_PASSWORD"), "1234"));
        let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_midge-server"));
        check
            .arg("-t")
            .arg("-c")
            .arg(path)
            .current_dir(&folder)
            .env("NODE_NAME", "n1")
            .envs(secrets);
        let output = check.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
