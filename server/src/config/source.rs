//! Where options come from: a config file with flags laid over it, or text.

use std::path::{Path, PathBuf};

use midge_proto::Secret;

use super::syntax::{self, Access, Entry, Kind, Load, Span, Value};
use super::{ConfigError, Options, Result, keys};

/// A config file and the flags that override it, which can be loaded again for a reload.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Source {
    pub(super) path: Option<PathBuf>,
    pub(super) overrides: Vec<Override>,
    pub(super) ignore_unsupported: bool,
}

/// A flag's value for one key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Override {
    pub flag: &'static str,
    /// The key, after the block that it is in: `cluster.name`.
    pub key: &'static str,
    pub value: Secret,
}

impl Source {
    /// The file at `path`, with no flags.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }

    /// The config file, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Reads the file and all that it names, applies the flags, and validates the result.
    pub fn load(&self) -> Result<Options> {
        self.read(None)
    }

    /// Loads again for a node that started with `running`, and checks that it can take the change.
    pub fn reload(&self, running: &Options) -> Result<Options> {
        if self.path.is_none() {
            return Err(ConfigError::new("the server was started without a config file"));
        }
        let options = self.read(Some(running))?;
        running.check_reload(&options).map(|()| options)
    }

    fn sets_login(&self) -> bool {
        self.overrides.iter().any(|flag| flag.key.starts_with("authorization."))
    }

    fn read(&self, running: Option<&Options>) -> Result<Options> {
        let load = Load::new(Access::System, self.ignore_unsupported);
        let mut root = match &self.path {
            Some(path) => syntax::parse_file(path, &load)?,
            None => syntax::parse_text("", &load)?,
        };
        if self.path.is_some() && root.entries()?.is_empty() {
            // A file is also empty for a moment while an editor or a deployment rewrites it.
            if running.is_some_and(|it| it.authorization.is_configured()) && !self.sets_login() {
                let error = root.span.error("the file is empty, which would end authentication");
                return Err(error.advise("write `authorization {}` if you mean that"));
            }
            root.span.warn("the file sets nothing");
        }
        let config_digest = self.path.is_some().then(|| syntax::digest(&root));
        for Override { flag, key, value } in &self.overrides {
            let span = Span::flag(format!("--{flag}"), &load);
            root = overlay(&root, key, Value { kind: Kind::Text(value.expose().into()), span });
        }
        Ok(Options { config_digest, ..keys::read(&root, running)? })
    }
}

/// Returns `block` with `value` at the dotted `key`. The entry comes last, so it overrides synonyms.
fn overlay(block: &Value, key: &str, value: Value) -> Value {
    let (name, inner_key) =
        key.split_once('.').map_or((key, None), |(name, rest)| (name, Some(rest)));
    let entries = block.entries().unwrap_or_default().iter().cloned();
    let (mut same, mut entries): (Vec<_>, Vec<_>) =
        entries.partition(|entry| entry.key.eq_ignore_ascii_case(name));
    let span = value.span.clone();
    let earlier = same.pop().map(|entry| entry.value).filter(|earlier| earlier.entries().is_ok());
    let is = |word: &str| matches!(&value.kind, Kind::Text(text) if &**text == word);
    let value = match (inner_key, earlier) {
        // `--tlsverify=false` does not ask for TLS.
        (Some(_), None) if name == "tls" && is("false") => value,
        (Some(key), earlier) => overlay(&earlier.unwrap_or_else(|| value.clone()), key, value),
        // `--tls` asks for the block, and leaves it as it is if it is there.
        (None, earlier) if name == "tls" && is("true") => {
            earlier.unwrap_or(Value { kind: Kind::Block([].into()), ..value })
        }
        (None, _) => value,
    };
    entries.push(Entry::new(name, span, value));
    Value { kind: Kind::Block(entries.into()), span: block.span.clone() }
}

impl Options {
    /// Checks that `new` differs only in options that a running node can change.
    #[doc(hidden)]
    pub fn check_reload(&self, new: &Self) -> Result<()> {
        keys::check_reload(self, new)
    }

    /// Reads and validates the text of a config file. Its paths start at the working directory.
    ///
    /// ```
    /// let options = midge_server::config::Options::from_config_text("max_payload: 2MB")?;
    /// assert_eq!(options.max_payload, 2 << 20);
    /// # Ok::<(), midge_server::config::ConfigError>(())
    /// ```
    pub fn from_config_text(text: &str) -> Result<Self> {
        from_text(text, Access::System)
    }

    /// Reads untrusted text, which can reach no file and no environment variable.
    #[doc(hidden)]
    pub fn from_isolated_config_text(text: &str) -> Result<Self> {
        from_text(text, Access::None)
    }
}

fn from_text(text: &str, access: Access) -> Result<Options> {
    let root = syntax::parse_text(text, &Load::new(access, false))?;
    Ok(Options { config_digest: Some(syntax::digest(&root)), ..keys::read(&root, None)? })
}
