//! How an option is declared, and how a block is read through a table of such declarations.

use crate::config::error::nearest;
use crate::config::syntax::{Entry, Value, is_secret_key};
use crate::config::{ConfigError, Options, Result};

/// Declares the keys of a block. Each has its description, its spellings, any marks from
/// [`About`], and what it does to the draft.
macro_rules! keys {
    (|$draft:ident, $value:ident| $(
        $(#[doc = $help:literal])+
        $names:literal $(.$mark:ident($($argument:expr),*))* $(=> $effect:expr)?;
    )*) => {
        &[$($crate::config::keys::table::Key {
            about: $crate::config::keys::table::About::new($names, concat!($($help),+))
                $(.$mark($($argument),*))*,
            #[allow(unused_variables)]
            apply: |$draft, $value| {
                $($effect;)?
                Ok(())
            },
        }),*]
    };
}

/// Compares one part of two [`Options`], for [`About::fixed`].
macro_rules! same {
    (|$options:ident| $part:expr) => {
        |old, new| {
            let $options = old;
            let before = &$part;
            let $options = new;
            *before == $part
        }
    };
}

pub(super) use {keys, same};

pub(super) type Table<T> = &'static [Key<T>];

/// One option of a block whose draft is a `T`.
pub(super) struct Key<T> {
    pub about: About,
    pub apply: fn(&mut T, &Value) -> Result<()>,
}

/// An option's spellings, description and marks.
pub(super) struct About {
    names: &'static str,
    pub help: &'static str,
    pub default: &'static str,
    pub support: Support,
    /// For an option that does not reload: whether two configurations agree on it.
    pub unchanged: Option<fn(&Options, &Options) -> bool>,
    is_extension: bool,
    is_cumulative: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Support {
    Full,
    /// The key tunes something that works differently in midge, and is ignored.
    Meaningless,
    /// The key asks for a feature that midge lacks. `--ignore_unsupported` skips it.
    Lacking,
    /// The key asks for a missing feature that decides who may connect. It is always refused.
    LackingGuard,
}

impl About {
    /// `names` are separated by spaces; the first is the one in messages.
    pub const fn new(names: &'static str, help: &'static str) -> Self {
        Self {
            names,
            help,
            default: "",
            support: Support::Full,
            unchanged: None,
            is_extension: false,
            is_cumulative: false,
        }
    }

    /// The default, as the reference shows it.
    pub const fn default(self, default: &'static str) -> Self {
        Self { default, ..self }
    }

    /// Marks an option that a reload may not change.
    pub const fn fixed(self, unchanged: fn(&Options, &Options) -> bool) -> Self {
        Self { unchanged: Some(unchanged), ..self }
    }

    /// Marks a key that nats-server lacks. Files written for it may use the name for a variable.
    pub const fn extension(self) -> Self {
        Self { is_extension: true, ..self }
    }

    /// If the key is repeated, its effect sees every value and not just the last. This is for keys
    /// whose earlier value may hold a protection that must not vanish unnoticed.
    pub const fn cumulative(self) -> Self {
        Self { is_cumulative: true, ..self }
    }

    pub const fn meaningless(self) -> Self {
        Self { support: Support::Meaningless, ..self }
    }

    pub const fn lacking(self) -> Self {
        Self { support: Support::Lacking, ..self }
    }

    pub const fn lacking_guard(self) -> Self {
        Self { support: Support::LackingGuard, ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(' ')
    }

    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub fn is_spelt(&self, key: &str) -> bool {
        self.names().any(|name| name.eq_ignore_ascii_case(key))
    }

    fn refuse_if_lacking(&self, entry: &Entry) -> Result<()> {
        if matches!(self.support, Support::Full | Support::Meaningless) || is_off(&entry.value) {
            return Ok(());
        }
        let (span, reason) =
            (&entry.key_span, format!("midge does not support {}", self.help.trim()));
        let reason = reason.trim_end_matches('.');
        if self.support == Support::LackingGuard {
            Err(span
                .error_showing(reason)
                .advise("it decides who may connect, so it cannot be ignored"))
        } else if span.load().ignore_unsupported {
            span.warn(&format!("{reason}; `{}` is ignored", self.name()));
            Ok(())
        } else {
            Err(span.error_showing(reason).advise("remove it, or start with --ignore_unsupported"))
        }
    }
}

/// Whether the value of a feature's key asks for nothing.
fn is_off(value: &Value) -> bool {
    let is_switch =
        |entry: &&Entry| matches!(&*entry.key.to_ascii_lowercase(), "enable" | "enabled");
    match value.entries() {
        Ok([]) => true,
        Ok(entries) => entries.iter().find(is_switch).is_some_and(|entry| is_off(&entry.value)),
        Err(_) => {
            let is_disabled =
                |text: &str| matches!(&*text.to_ascii_lowercase(), "disable" | "disabled");
            value.items().is_empty()
                || value.boolean() == Ok(false)
                || value.text().is_ok_and(is_disabled)
        }
    }
}

impl Value {
    /// Reads a block into a fresh draft.
    pub(super) fn read<T: Default>(&self, table: Table<T>) -> Result<T> {
        self.read_into(T::default(), table)
    }

    pub(super) fn read_into<T>(&self, mut draft: T, table: Table<T>) -> Result<T> {
        let entries = self.entries()?;
        for (position, entry) in entries.iter().enumerate() {
            let applies = |about: &About| {
                about.is_spelt(&entry.key) && !(about.is_extension && entry.is_variable.get())
            };
            match table.iter().find(|key| applies(&key.about)) {
                Some(Key { about, apply }) => {
                    let replaced = entry.replaced.iter().filter(|_| about.is_cumulative);
                    let mut values = replaced.chain([&entry.value]);
                    about
                        .refuse_if_lacking(entry)
                        .and_then(|()| values.try_for_each(|value| apply(&mut draft, value)))
                        .map_err(|error| error.in_key(about.name()))?;
                }
                None if entry.is_variable.get() => {}
                None => {
                    let names = table.iter().flat_map(|key| key.about.names());
                    return Err(unknown(entry, entries[..position].last(), names));
                }
            }
        }
        Ok(draft)
    }
}

fn unknown(
    entry: &Entry,
    previous: Option<&Entry>,
    names: impl Iterator<Item = &'static str>,
) -> ConfigError {
    let Entry { key, key_span, .. } = entry;
    // In `password: ab,c=d`, what looks like a key is the rest of the password.
    if previous.is_some_and(|previous| {
        is_secret_key(&previous.key) && key_span.adjoins(&previous.value.span)
    }) {
        return key_span
            .error("unknown key")
            .advise("put a secret that holds `,` or `;` in quotes");
    }
    let advice = match nearest(key, names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "`--help_config` lists the keys; a variable must be used to be allowed".into(),
    };
    let error = key_span.error_showing(format!("unknown key `{}`", key.escape_debug()));
    error.of_unknown_key(key).advise(advice)
}
