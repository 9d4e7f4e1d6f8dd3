//! The functions in a scoped signing key's subjects, such as `{{name()}}`.

use crate::jwt::{Account, Invalid, Token, User, invalid};

/// The tokens that the functions read.
pub(crate) struct Variables<'a> {
    pub user: &'a Token<User>,
    pub account: &'a Token<Account>,
}

impl Variables<'_> {
    /// One text for each combination of the functions' values, and at most `limit`. `None` stands
    /// for one that needs a missing tag or an unsafe value.
    pub(super) fn expand(
        &self,
        template: &str,
        limit: usize,
    ) -> Result<Vec<Option<String>>, Invalid> {
        let (mut results, mut rest) = (vec![Some(String::new())], template);
        while let Some((literal, after)) = rest.split_once("{{") {
            let call = after.split_once("}}");
            let (call, after) = call.ok_or_else(|| invalid!("{template:?} lacks a `}}}}`"))?;
            let values = self.values(call)?;
            if results.len().saturating_mul(values.len()) > limit {
                return Err(invalid!("{template:?} gives too many subjects"));
            }
            let combinations = results.iter().flat_map(|start| {
                values
                    .iter()
                    .map(move |value| Some([start.as_ref()?, literal, value.as_ref()?].concat()))
            });
            (results, rest) = (combinations.collect(), after);
        }
        Ok(results.into_iter().map(|start| Some(start? + rest)).collect())
    }

    fn values(&self, call: &str) -> Result<Vec<Option<String>>, Invalid> {
        let call = call.trim().to_lowercase();
        let parts = call.strip_suffix(')').and_then(|call| call.split_once('('));
        Ok(match parts.map(|(function, argument)| (function, argument.trim())) {
            Some(("name", "")) => vec![literal(&self.user.name)],
            Some(("subject", "")) => vec![Some(self.user.sub.to_string())],
            Some(("account-name", "")) => vec![literal(&self.account.name)],
            Some(("account-subject", "")) => vec![Some(self.account.sub.to_string())],
            Some(("tag", key)) => tag_values(&self.user.nats.tags, key),
            Some(("account-tag", key)) => tag_values(&self.account.nats.tags, key),
            _ => return Err(invalid!("there is no template function {call:?}")),
        })
    }
}

/// A name must not widen a subject, or turn the rest of it into a queue.
fn literal(name: &str) -> Option<String> {
    let has_wildcard = name.split('.').any(|token| token == "*" || token == ">");
    (!has_wildcard && !name.is_empty() && !name.contains(char::is_whitespace)).then(|| name.into())
}

fn tag_values(tags: &[String], key: &str) -> Vec<Option<String>> {
    let values = tags.iter().filter_map(|tag| {
        let value = tag.to_lowercase().strip_prefix(key)?.strip_prefix(':')?.to_owned();
        Some(Some(value).filter(|it| !it.is_empty() && !it.contains(char::is_whitespace)))
    });
    Some(values.collect::<Vec<_>>()).filter(|values| !values.is_empty()).unwrap_or(vec![None])
}
