//! Reading a value as the type that its key wants. Quotes make no difference.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::SignedDuration;
use midge_proto::{Filter, Secret};

use crate::config::syntax::{Access, Entry, Kind, Value};
use crate::config::{ConfigError, Result};

/// Longer durations are cut to this, so that adding one to the time never overflows.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Value {
    pub(in crate::config) fn entries(&self) -> Result<&[Entry]> {
        match &self.kind {
            Kind::Block(entries) => Ok(entries),
            _ => Err(self.span.error("expected a block, `{ … }`")),
        }
    }

    /// The entries of a block whose keys the user chooses, such as `accounts`, without variables.
    pub(super) fn named(&self) -> Result<impl Iterator<Item = &Entry>> {
        Ok(self.entries()?.iter().filter(|entry| !entry.is_variable.get()))
    }

    /// Reads a block of strings whose keys the user chooses.
    pub(super) fn strings(&self) -> Result<Vec<(String, String)>> {
        self.named()?.map(|entry| Ok((entry.key.to_string(), entry.value.text()?.into()))).collect()
    }

    /// The values of a list. Anything else is a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(values) => values,
            _ => std::slice::from_ref(self),
        }
    }

    pub(super) fn each<T>(&self, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    pub(super) fn is_block(&self) -> bool {
        matches!(self.kind, Kind::Block(_))
    }

    pub(super) fn text(&self) -> Result<&str> {
        match &self.kind {
            Kind::Text(text) => Ok(text),
            Kind::List(_) => Err(self.span.error("expected a single value, not a list")),
            Kind::Block(_) => Err(self.span.error("expected a single value, not a block")),
        }
    }

    /// Reads a string. An empty one counts as absent.
    pub(super) fn string(&self) -> Result<Option<String>> {
        Ok(Some(self.text()?).filter(|text| !text.is_empty()).map(String::from))
    }

    /// A string that can be one word of a protocol line.
    pub(super) fn name(&self) -> Result<Option<String>> {
        if self.text()?.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(self.expected("a name without spaces"));
        }
        self.string()
    }

    pub(super) fn secret(&self) -> Result<Option<Secret>> {
        Ok(self.string()?.map(Secret::from))
    }

    /// An error that says what was expected and shows the value. Never use it for a secret.
    pub(super) fn expected(&self, what: &str) -> ConfigError {
        self.span.error_showing(format!("expected {what}"))
    }

    /// The text in lower case, without a `#` comment that follows with no space.
    fn word(&self) -> Result<String> {
        let text = self.text()?.split('#').next().unwrap_or_default();
        Ok(text.trim().to_lowercase())
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.word()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("`{name}`")).collect();
            self.expected(&format!("one of {}", names.join(", ")))
        })
    }

    pub(super) fn boolean(&self) -> Result<bool> {
        match self.word()?.as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    /// A whole number, perhaps with the suffix of a size.
    pub(super) fn integer(&self) -> Result<i64> {
        parse_integer(&self.word()?)
            .ok_or_else(|| self.expected("a whole number, such as 500 or 8MB"))
    }

    pub(super) fn count<T: TryFrom<i64>>(&self) -> Result<T> {
        let number = self.integer()?;
        let wanted = if number < 0 { "a number that is not negative" } else { "a smaller number" };
        T::try_from(number).map_err(|_| self.expected(wanted))
    }

    /// Sets `slot`, unless the value is 0, which asks for the default.
    pub(super) fn count_into<T: TryFrom<i64>>(&self, slot: &mut T) -> Result<()> {
        if self.integer()? != 0 {
            *slot = self.count()?;
        }
        Ok(())
    }

    /// A limit that 0 or less turns off.
    pub(super) fn limit<T: TryFrom<i64>>(&self) -> Result<Option<T>> {
        (self.integer()? > 0).then(|| self.count()).transpose()
    }

    /// A limit that only a negative number turns off.
    pub(super) fn limit_from_zero<T: TryFrom<i64>>(&self) -> Result<Option<T>> {
        (self.integer()? >= 0).then(|| self.count()).transpose()
    }

    /// A share from `least` to 100, as `60` or `60%`.
    pub(super) fn percentage(&self, least: u8) -> Result<u8> {
        let percent = self.text()?.trim_end_matches('%').trim().parse().ok();
        let percent = percent.filter(|percent| (least..=100).contains(percent));
        percent.ok_or_else(|| self.expected(&format!("a share from {least} to 100")))
    }

    /// A time with units, or else in seconds.
    pub(super) fn signed_duration(&self) -> Result<SignedDuration> {
        let word = self.word()?;
        let seconds =
            word.parse().ok().and_then(|seconds| SignedDuration::try_from_secs_f64(seconds).ok());
        let duration = seconds.or_else(|| word.replace('μ', "µ").parse().ok());
        let duration =
            duration.ok_or_else(|| self.expected("a duration, such as 500ms, 10s or 1m30s"))?;
        Ok(duration.min(SignedDuration::try_from(FOREVER).unwrap_or(duration)))
    }

    /// Reads a duration. 0 asks for the default, and gives `None`.
    pub(super) fn duration(&self) -> Result<Option<Duration>> {
        let duration = Duration::try_from(self.signed_duration()?);
        let duration = duration.map_err(|_| self.expected("a duration that is not negative"))?;
        Ok(Some(duration).filter(|duration| !duration.is_zero()))
    }

    /// Sets `slot`, unless the value is 0, which asks for the default.
    pub(super) fn duration_into(&self, slot: &mut Duration) -> Result<()> {
        *slot = self.duration()?.unwrap_or(*slot);
        Ok(())
    }

    pub(super) fn filter(&self) -> Result<Filter> {
        self.text()?
            .parse()
            .map_err(|error| self.span.error_showing(format!("not a valid subject: {error}")))
    }

    /// The path of a file that the node will write.
    pub(super) fn output_path(&self) -> Result<Option<PathBuf>> {
        let path = self.string()?.map(PathBuf::from);
        let checked = path.as_deref().filter(|_| self.span.load().access == Access::System);
        if checked.is_some_and(Path::is_dir) {
            return Err(self.expected("a file, not a folder"));
        }
        let folder = checked.and_then(Path::parent).filter(|folder| !folder.as_os_str().is_empty());
        match folder.filter(|folder| !folder.is_dir()) {
            Some(folder) => {
                Err(self.span.error_showing(format!("there is no folder {}", folder.display())))
            }
            None => Ok(path),
        }
    }
}

/// `k`, `m` and so on are powers of 1000; with `b`, `i` or `ib` after them, of 1024.
fn parse_integer(word: &str) -> Option<i64> {
    let number = word.trim_end_matches(char::is_alphabetic);
    let unit = match word[number.len()..].split_at_checked(1) {
        None if number == word => 1,
        Some(("b", "")) => 1,
        Some((prefix, binary @ ("" | "b" | "i" | "ib"))) => {
            let power = "kmgtpe".find(prefix)? as u32 + 1;
            i64::pow(if binary.is_empty() { 1000 } else { 1024 }, power)
        }
        _ => return None,
    };
    let number = number.trim_end();
    if let Ok(whole) = number.parse::<i64>() {
        return whole.checked_mul(unit);
    }
    // JSON writers give `4222.0` and `1e+06`. `1.000` is refused, as it may mean a thousand.
    let scaled = number.parse::<f64>().ok()? * unit as f64;
    let is_clear = unit > 1 || (scaled.fract() == 0.0 && !number.ends_with(".000"));
    (is_clear && scaled.abs() < i64::MAX as f64).then_some(scaled as i64)
}
