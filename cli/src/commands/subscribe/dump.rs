//! `--dump`: messages as JSON in the official command's shape, in files or on stdout.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use data_encoding::BASE64;
use midge_proto::Message;
use serde_json::json;

use crate::message::{Label, header_map, to_json_line};
use crate::terminal;

pub(super) enum Dump {
    /// Each object ends in a NUL, for `xargs -0`.
    Stdout,
    Folder {
        path: PathBuf,
        /// The highest number among the files of earlier runs, which must not be overwritten.
        offset: u64,
    },
}

impl Dump {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        if path == "-" {
            return Ok(Self::Stdout);
        }
        let entries = fs::create_dir_all(path).and_then(|()| fs::read_dir(path));
        let entries = entries.with_context(|| format!("cannot dump to {}", path.display()))?;
        let number = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_suffix(".json")?.parse::<u32>().ok()
        };
        let offset = entries.flatten().filter_map(number).max().unwrap_or(0).into();
        Ok(Self::Folder { path: path.to_owned(), offset })
    }

    pub(super) fn write(&self, label: Label, message: Message<'_>) -> anyhow::Result<()> {
        let text = String::from_utf8_lossy;
        let headers: Option<BTreeMap<_, _>> = message.headers.map(|_| header_map(&message));
        let record = json!({
            "Subject": text(message.subject.as_bytes()),
            "Reply": message.reply.map(|reply| text(reply.into_bytes())).unwrap_or_default(),
            "Header": headers,
            "Data": BASE64.encode(message.payload),
            "Sub": null,
        });
        let mut json = Vec::new();
        to_json_line(&record, &mut json)?;
        let Self::Folder { path, offset } = self else {
            json.pop();
            json.push(0);
            return terminal::output(json);
        };
        let path = path.join(match label {
            Label::Message(number) => format!("{}.json", offset + number),
            Label::Reply { request, nth: 1 } => format!("{}_reply.json", offset + request),
            Label::Reply { request, nth } => format!("{}_reply_{nth}.json", offset + request),
        });
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(&json))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
