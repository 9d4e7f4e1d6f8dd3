//! The official CLI's placeholders, such as `{{Count}}`. Any other text in braces stays as it is.

use jiff::{Timestamp, ZonedDateTime};
use rand::distr::{Alphanumeric, SampleString};

/// Bounds what `{{Random}}` allocates. No server takes more by default.
const LONGEST_RANDOM: usize = 64 << 20;

/// What placeholders stand for in one message.
#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    /// The message's number, from 1.
    pub(crate) count: u64,
    /// The body of the request that the message answers.
    pub(crate) request: &'a [u8],
}

impl Variables<'_> {
    pub(crate) fn numbered(count: u64) -> Self {
        Self { count, request: b"" }
    }
}

enum Part {
    Text(String),
    Count,
    Request,
    Time,
    TimeStamp,
    Unix,
    UnixNano,
    Random(usize, usize),
}

impl Part {
    fn placeholder(inside_braces: &str) -> Option<Self> {
        Some(match inside_braces.split_whitespace().collect::<Vec<_>>()[..] {
            ["Count" | ".Count" | "Cnt" | ".Cnt"] => Self::Count,
            ["Request" | ".Request"] => Self::Request,
            ["Time" | ".Time"] => Self::Time,
            ["TimeStamp" | ".TimeStamp"] => Self::TimeStamp,
            ["Unix" | ".Unix"] => Self::Unix,
            ["UnixNano" | ".UnixNano"] => Self::UnixNano,
            ["ID" | ".ID"] => Self::Random(22, 22),
            ["Random", one, other] => {
                let length =
                    |text: &str| text.parse::<usize>().ok().filter(|&len| len <= LONGEST_RANDOM);
                let (one, other) = (length(one)?, length(other)?);
                Self::Random(one.min(other), one.max(other))
            }
            _ => return None,
        })
    }

    fn render(&self, variables: Variables<'_>, out: &mut Vec<u8>) {
        let text = match self {
            Self::Text(text) => return out.extend_from_slice(text.as_bytes()),
            Self::Request => return out.extend_from_slice(variables.request),
            Self::Count => variables.count.to_string(),
            Self::Time => ZonedDateTime::now().strftime("%-I:%M%p").to_string(),
            Self::TimeStamp => ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%:z").to_string(),
            Self::Unix => Timestamp::now().as_second().to_string(),
            Self::UnixNano => Timestamp::now().as_nanosecond().to_string(),
            &Self::Random(least, most) => {
                Alphanumeric.sample_string(&mut rand::rng(), rand::random_range(least..=most))
            }
        };
        out.extend_from_slice(text.as_bytes());
    }
}

/// Text that may differ from message to message.
pub(crate) struct Template {
    /// Empty if there is no placeholder, and `rendered` never changes.
    parts: Vec<Part>,
    rendered: Vec<u8>,
}

impl Template {
    pub(crate) fn literal(bytes: impl Into<Vec<u8>>) -> Self {
        Self { parts: Vec::new(), rendered: bytes.into() }
    }

    pub(crate) fn parse(text: &str) -> Self {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (close, _) in text.match_indices("}}") {
            if let Some((before, inside)) = text[start..close].rsplit_once("{{")
                && let Some(placeholder) = Part::placeholder(inside)
            {
                parts.extend([Part::Text(before.to_owned()), placeholder]);
                start = close + "}}".len();
            }
        }
        if parts.is_empty() {
            return Self::literal(text);
        }
        parts.push(Part::Text(text[start..].to_owned()));
        Self { parts, rendered: Vec::new() }
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.parts.is_empty()
    }

    #[inline]
    pub(crate) fn render(&mut self, variables: Variables<'_>) -> &[u8] {
        if !self.is_constant() {
            self.rendered.clear();
            self.parts.iter().for_each(|part| part.render(variables, &mut self.rendered));
        }
        &self.rendered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(text: &str) -> String {
        let variables = Variables { count: 7, request: b"{{Count}}" };
        String::from_utf8(Template::parse(text).render(variables).to_vec()).unwrap()
    }

    #[test]
    fn placeholders_are_filled_once_and_other_braces_are_kept() {
        assert_eq!(render(r#"{"a":{"n":{{ Count }}}}"#), r#"{"a":{"n":7}}"#);
        assert_eq!(render("{{{Count}}} {{name}} {{Request}} {{"), "{7} {{name}} {{Count}} {{");
        assert_eq!(render("{{Random 9 9}}").len(), 9);
        assert_eq!(render("{{Random 1 99999999999}}"), "{{Random 1 99999999999}}");
        assert!(render("{{TimeStamp}}").parse::<Timestamp>().is_ok());
    }
}
