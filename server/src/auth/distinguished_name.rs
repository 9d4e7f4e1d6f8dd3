//! User names such as `CN=carol,O=Acme`, and how they match a certificate's subject.

use data_encoding::HEXLOWER_PERMISSIVE;

/// The attributes that a user name must repeat. nats-server overlooks all others.
const ESSENTIAL: [&str; 9] =
    ["C", "CN", "L", "O", "OU", "POSTALCODE", "SERIALNUMBER", "ST", "STREET"];

/// The attributes of which nats-server keeps only the certificate's last, the most specific.
const SINGLE_VALUED: [&str; 2] = ["CN", "SERIALNUMBER"];

/// An RFC 4514 name, as attributes and their values.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DistinguishedName(Vec<(String, String)>);

/// How well a name fits a subject, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Exact,
    Reordered,
    EssentialsAndDomain,
    Essentials,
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

    /// How well this name fits a certificate's subject, which is in RFC 4514's order.
    pub fn fit(&self, subject: &[(String, String)]) -> Option<Fit> {
        if self.0 == subject {
            return Some(Fit::Exact);
        } else if self.has_exactly(subject.iter()) {
            return Some(Fit::Reordered);
        }
        let has_essentials = |with_domain: bool| {
            let is_needed = |(attribute, _): &&(String, String)| {
                ESSENTIAL.contains(&attribute.as_str()) || (with_domain && attribute == "DC")
            };
            self.has_exactly(subject.iter().filter(is_needed))
                || self.has_exactly(without_repeats(subject).filter(is_needed))
        };
        if has_essentials(true) {
            Some(Fit::EssentialsAndDomain)
        } else {
            has_essentials(false).then_some(Fit::Essentials)
        }
    }

    fn has_exactly<'a>(&self, parts: impl Iterator<Item = &'a (String, String)>) -> bool {
        let (mut ours, mut theirs) = (Vec::from_iter(&self.0), Vec::from_iter(parts));
        ours.sort();
        theirs.sort();
        ours == theirs
    }
}

/// The subject with one of each single-valued attribute. RFC 4514 lists the last one first.
fn without_repeats(subject: &[(String, String)]) -> impl Iterator<Item = &(String, String)> {
    let is_repeat = |index: usize, attribute: &str| {
        SINGLE_VALUED.contains(&attribute)
            && subject[..index].iter().any(|part| part.0 == attribute)
    };
    let kept = subject.iter().enumerate().filter(move |(index, part)| !is_repeat(*index, &part.0));
    kept.map(|(_, part)| part)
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
    fn a_name_may_leave_out_what_nats_server_overlooks_but_not_contradict_it() {
        let subject = [("CN", "carol"), ("UID", "u1"), ("DC", "example"), ("DC", "test")];
        assert_eq!(fit("CN=carol,DC=test,DC=example", &subject), Some(Fit::EssentialsAndDomain));
        assert_eq!(fit("CN=carol", &subject), Some(Fit::Essentials));
        assert_eq!(fit("CN=carol,DC=other,DC=test", &subject), None);
    }

    #[test]
    fn of_several_common_names_the_most_specific_stands_for_all() {
        let subject =
            [("CN", "Kim Roe"), ("CN", "Users"), ("OU", "Lab"), ("OU", "Staff"), ("DC", "org")];
        assert_eq!(
            fit("CN=Kim Roe,OU=Staff+OU=Lab,DC=org", &subject),
            Some(Fit::EssentialsAndDomain)
        );
        assert_eq!(fit("CN=Kim Roe,CN=Users,OU=Lab,OU=Staff", &subject), Some(Fit::Essentials));
        assert_eq!(fit("CN=Users,OU=Lab,OU=Staff,DC=org", &subject), None);
        assert_eq!(fit("CN=Kim Roe,OU=Lab,DC=org", &subject), None);
    }

    #[test]
    fn a_comma_inside_a_value_cannot_pass_for_a_second_part() {
        let subject = [("CN", "carol,O=Acme")];
        assert_eq!(fit("CN=carol,O=Acme", &subject), None);
        assert_eq!(fit(r"CN=carol\,O=Acme", &subject), Some(Fit::Exact));
        assert_eq!(fit(r"CN=carol\2cO=Acme", &subject), Some(Fit::Exact));
    }
}
