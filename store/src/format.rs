//! The `format` file, which marks a folder as a store and gives its version and salt.

use crate::codec::checksum;
use crate::folder::{self, Folder, Name};
use crate::record::Salt;
use crate::{Error, Result};

/// The version of the files that this release writes. It reads this and all earlier versions.
pub const FORMAT_VERSION: u32 = 1;

/// The line is repeated, so that damage to one copy does not cost the store.
const COPIES: usize = 4;

/// Reads the salt of the store in `folder`. If the folder is empty, makes a store there, with
/// `populate` writing its first files. Any other folder is refused before anything is written.
pub fn open_or_create(folder: &Folder, populate: impl FnOnce(Salt) -> Result<()>) -> Result<Salt> {
    if let Some(file) = folder.open(Name::Format)? {
        let mut text = vec![0; file.size()?.min(4096) as usize];
        file.read_at(&mut text, 0)?;
        let salt = parse(&String::from_utf8_lossy(&text))?;
        // The process that last changed the folder's names may have been killed before it synced.
        folder.sync()?;
        return Ok(salt);
    }
    let names = folder.disk.list()?;
    let was_interrupted = names.iter().any(|name| Name::parse(name) == Some(Name::NewFormat));
    let is_harmless = |name: &String| {
        let is_leftover = was_interrupted && Name::parse(name).is_some();
        is_leftover || name.starts_with('.') || name == "lost+found"
    };
    if !names.iter().all(is_harmless) {
        return Err(Error::NotAStore);
    }

    let salt = Salt(folder.disk.random());
    let file = folder.create(Name::NewFormat)?;
    file.write_at(line(FORMAT_VERSION, salt).repeat(COPIES).as_bytes(), 0)?;
    folder::sync(&file)?;
    folder.sync()?;
    populate(salt)?;
    folder.sync()?;
    folder.rename(Name::NewFormat, Name::Format)?;
    folder.sync()?;
    Ok(salt)
}

fn line(version: u32, Salt(salt): Salt) -> String {
    let text = format!("midge-store {version} {salt:016x}");
    format!("{text} {:08x}\n", checksum(0, text.as_bytes()))
}

fn parse(text: &str) -> Result<Salt> {
    let mut newest = 0;
    for copy in text.split_inclusive('\n') {
        let mut words = copy.split_whitespace().skip(1);
        let Some(version) = words.next().and_then(|word| word.parse().ok()) else { continue };
        let salt = words.next().and_then(|word| u64::from_str_radix(word, 16).ok()).map(Salt);
        if let Some(salt) = salt.filter(|&salt| copy == line(FORMAT_VERSION, salt)) {
            return Ok(salt);
        }
        newest = newest.max(version);
    }
    if newest > FORMAT_VERSION {
        return Err(Error::NewerFormat(newest));
    }
    Err(Error::Corrupt("the file `format` is unreadable".into()))
}
