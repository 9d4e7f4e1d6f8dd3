//! The log file, which is rotated when it reaches its size limit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::config::Logging;

/// The suffix of a rotated file. It is in UTC, so that names sort by age.
const STAMP: &str = ".%Y.%m.%d.%H.%M.%S.%9f";

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    size: u64,
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let explain = |error| {
            io::Error::other(format!("cannot open the log file {}: {error}", path.display()))
        };
        // Traces hold the users' messages, so the file is not for everybody.
        let file =
            File::options().append(true).create(true).mode(0o640).open(path).map_err(explain)?;
        Ok(Self { path: path.into(), size: file.metadata()?.len(), file })
    }

    pub fn append(&mut self, line: &str, settings: &Logging) -> io::Result<()> {
        self.file.write_all(line.as_bytes())?;
        self.size += line.len() as u64;
        if settings.size_limit.is_some_and(|limit| self.size >= limit)
            && let Err(error) = self.rotate(settings.max_files)
        {
            // Try again after as many bytes, not after every line.
            self.size = 0;
            tracing::error!("Cannot begin a new log file: {error}");
        }
        Ok(())
    }

    fn rotate(&mut self, max_files: Option<usize>) -> io::Result<()> {
        // A name such as /dev/stderr must not be renamed.
        if !fs::symlink_metadata(&self.path).is_ok_and(|found| found.is_file()) {
            return Self::open(&self.path).map(|file| *self = Self { size: 0, ..file });
        }
        let mut rotated = self.path.clone().into_os_string();
        rotated.push(Timestamp::now().strftime(STAMP).to_string());
        fs::rename(&self.path, rotated)?;
        *self = Self::open(&self.path)?;
        let Some(max_files) = max_files else { return Ok(()) };
        self.rotated_files()?
            .iter()
            .rev()
            .skip(max_files.saturating_sub(1))
            .try_for_each(fs::remove_file)
    }

    /// The earlier files of this log, oldest first.
    fn rotated_files(&self) -> io::Result<Vec<PathBuf>> {
        let path = std::path::absolute(&self.path)?;
        let is_ours = |other: &PathBuf| {
            let stamp = other
                .as_os_str()
                .as_encoded_bytes()
                .strip_prefix(path.as_os_str().as_encoded_bytes());
            stamp.is_some_and(|stamp| jiff::fmt::strtime::parse(STAMP, stamp).is_ok())
        };
        let entries = fs::read_dir(path.parent().unwrap_or(&path))?.flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(is_ours).collect();
        paths.sort();
        Ok(paths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_files_are_kept_and_strangers_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("nats.log");
        let stranger = folder.path().join("nats.log.1");
        fs::write(&stranger, "logrotate's").unwrap();
        let settings = Logging { size_limit: Some(4), max_files: Some(3), ..Logging::default() };
        let mut log = LogFile::open(&path).unwrap();
        for number in 1..=9 {
            log.append(&format!("{number}\n"), &settings).unwrap();
        }
        let kept = log.rotated_files().unwrap().into_iter().chain([path, stranger]);
        let contents: Vec<_> = kept.map(|path| fs::read_to_string(path).unwrap()).collect();
        assert_eq!(contents, ["5\n6\n", "7\n8\n", "9\n", "logrotate's"]);
    }
}
