//! Which folders open, on the real file system.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use midge_store::{Error, Store};

use crate::support::{payload, small};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

fn refusal(folder: &Path) -> Error {
    let before = contents(folder);
    let error = Store::open(folder, small()).err().expect("it is refused");
    assert!(contents(folder) == before);
    error
}

#[test]
fn a_folder_is_locked_until_its_store_is_closed() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("made/on/demand");
    let (store, _) = Store::open(&folder, small()).unwrap();
    let (mut log, _messages) = store.create_log();
    assert!(matches!(Store::open(&folder, small()), Err(Error::Locked)));
    drop(store);
    assert!(matches!(log.append(0, b""), Err(Error::Failed(_))));
    Store::open(&folder, small()).unwrap();
}

#[test]
fn a_folder_with_other_contents_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("$G/streams")).unwrap();
    assert!(matches!(refusal(folder.path()), Error::NotAStore));
}

#[test]
fn a_fresh_volume_counts_as_empty() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    Store::open(&folder, small()).unwrap();
}

#[test]
fn a_store_without_its_format_file_is_not_started_afresh() {
    let folder = tempfile::tempdir().unwrap();
    drop(Store::open(&folder, small()).unwrap());
    fs::remove_file(folder.path().join("format")).unwrap();
    assert!(matches!(refusal(folder.path()), Error::NotAStore));
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    drop(Store::open(&folder, small()).unwrap());
    fs::write(folder.path().join("format"), "midge-store 2 and whatever it adds\n").unwrap();
    assert!(matches!(refusal(folder.path()), Error::NewerFormat(2)));
}

/// The folder was written by the first release, and must never be written again.
#[test]
fn a_store_of_format_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1")) {
        fs::write(folder.path().join(path.file_name().unwrap()), bytes.unwrap()).unwrap();
    }
    let (store, logs) = Store::open(&folder, small()).unwrap();
    assert!(store.warnings().is_empty());
    let [recovered] = &logs[..] else { panic!("it has one log") };
    assert_eq!((recovered.applied, &recovered.state[..]), (1, &b"state"[..]));
    assert_eq!(recovered.log.vote(), b"vote");
    let entry = recovered.log.read(2).unwrap();
    assert_eq!((entry.term, &entry.data[..], recovered.log.last_index()), (7, &b"two"[..], 2));
    for seq in 1..=151 {
        let message = recovered.messages.get(seq).unwrap();
        let found = message.map(|m| (m.time(), m.headers().to_vec(), m.payload().to_vec()));
        let expected = (seq * 10, b"h".repeat(seq as usize % 2), payload(seq));
        assert_eq!(found, (seq != 9).then_some(expected));
    }
    let count = |subject| recovered.messages.subject(subject).unwrap().count;
    assert_eq!((count(b"rare"), count(b"busy")), (7, 143));
}
