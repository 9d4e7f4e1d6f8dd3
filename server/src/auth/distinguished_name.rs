//! User names such as `CN=carol,O=Acme`, and how they match a certificate's subject.

use data_encoding::HEXLOWER_PERMISSIVE;

/// Attributes that nats-server leaves out when it writes a subject as a name.
fn is_optional(attribute: &str) -> bool {
    matches!(attribute, "EMAILADDRESS" | "UID")
        || attribute.starts_with(|c: char| c.is_ascii_digit())
}

/// An RFC 4514 name, as attributes and their values.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DistinguishedName(Vec<(String, String)>);

/// How well a name fits a subject, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Exact,
    Reordered,
    WithoutOptionalParts,
}

impl DistinguishedName {
    /// `None` if `text` is some other kind of user name.
    pub fn parse(text: &str) -> Option<Self> {
        let mut is_escaped = false;
        let is_separator = |c| {
            let separates = !is_escaped && matches!(c, ',' | '+');
            is_escaped = !is_escaped && c == '\\';
            separates
        };
        let parts = text.split(is_separator).map(|part| {
            let (attribute, value) = part.split_once('=')?;
            Some((attribute.trim().to_ascii_uppercase(), unescape(value.trim_start())?))
        });
        parts.collect::<Option<_>>().map(Self)
    }

    pub fn fit(&self, subject: &[(String, String)]) -> Option<Fit> {
        if self.0 == subject {
            Some(Fit::Exact)
        } else if self.has_exactly(subject.iter()) {
            Some(Fit::Reordered)
        } else {
            let essential = subject.iter().filter(|(attribute, _)| !is_optional(attribute));
            self.has_exactly(essential).then_some(Fit::WithoutOptionalParts)
        }
    }

    fn has_exactly<'a>(&self, parts: impl Iterator<Item = &'a (String, String)>) -> bool {
        let (mut ours, mut theirs) = (Vec::from_iter(&self.0), Vec::from_iter(parts));
        ours.sort();
        theirs.sort();
        ours == theirs
    }
}

/// Resolves `\,` and `\2C`, and drops trailing spaces that are not escaped.
fn unescape(value: &str) -> Option<String> {
    let (mut rest, mut bytes) = (value.as_bytes(), Vec::new());
    while !rest.trim_ascii_start().is_empty() {
        rest = match rest {
            [b'\\', high, low, rest @ ..] if high.is_ascii_hexdigit() => {
                bytes.extend(HEXLOWER_PERMISSIVE.decode(&[*high, *low]).ok()?);
                rest
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => break,
        };
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(name: &str, subject: &[(&str, &str)]) -> Option<Fit> {
        let subject: Vec<_> =
            subject.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        DistinguishedName::parse(name)?.fit(&subject)
    }

    #[test]
    fn a_name_needs_every_part_of_the_subject_in_any_order() {
        let subject = [("CN", "carol"), ("O", "Acme")];
        assert_eq!(fit("CN=carol,O=Acme", &subject), Some(Fit::Exact));
        assert_eq!(fit("o = Acme , cn = carol", &subject), Some(Fit::Reordered));
        for other in ["CN=carol", "CN=Carol,O=Acme", "CN=carol,O=Acme,C=NZ", "carol", ""] {
            assert_eq!(fit(other, &subject), None, "{other}");
        }
    }

    #[test]
    fn a_comma_inside_a_value_cannot_pass_for_a_second_part() {
        let subject = [("CN", "carol,O=Acme")];
        assert_eq!(fit("CN=carol,O=Acme", &subject), None);
        assert_eq!(fit(r"CN=carol\,O=Acme", &subject), Some(Fit::Exact));
        assert_eq!(fit(r"CN=carol\2cO=Acme", &subject), Some(Fit::Exact));
    }
}
