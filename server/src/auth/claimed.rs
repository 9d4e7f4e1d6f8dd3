//! The permissions in a JWT, read into the type that a config file's have.

use std::time::Duration;

use super::template::Variables;
use crate::config::{AllowResponses, Permissions, Rule, Rules};
use crate::jwt::{self, Invalid, SubjectLists, invalid};

/// The entries that the templates of one list may grow to.
const MAX_EXPANDED_ENTRIES: usize = 4096;

/// Where a callout service gets its requests.
pub(crate) const CALLOUT_SUBJECT: &str = "$SYS.REQ.USER.AUTH";

/// `None` if `claimed` restricts nothing. With `variables`, its subjects are templates.
pub(crate) fn permissions_of(
    claimed: &jwt::Permissions,
    variables: Option<&Variables<'_>>,
) -> Result<Option<Permissions>, Invalid> {
    if *claimed == jwt::Permissions::default() {
        return Ok(None);
    }
    let responses = claimed.resp.map(|resp| {
        let default = AllowResponses::default();
        let max = u64::try_from(resp.max).ok().map(|max| max.try_into().unwrap_or(u32::MAX));
        let expires = u64::try_from(resp.ttl).ok().map(Duration::from_nanos);
        AllowResponses {
            max: if resp.max == 0 { default.max } else { max },
            expires: if resp.ttl == 0 { default.expires } else { expires },
        }
    });
    let mut publish = rules(&claimed.publish, false, variables)?;
    let mut subscribe = rules(&claimed.subscribe, true, variables)?;
    // An empty allow list would allow everything, or with responses, only those.
    if publish.allow.is_empty() && !claimed.publish.allow.is_empty() && responses.is_none() {
        publish.deny.push(constant(">"));
    }
    if subscribe.allow.is_empty() && !claimed.subscribe.allow.is_empty() {
        subscribe.deny.push(constant(">"));
    }
    Ok(Some(Permissions { publish, subscribe, responses }))
}

/// Adds what holds for every user of a callout's account: nobody may send a request, and only the
/// service may see requests or answer them.
pub(crate) fn guard_callout(permissions: Option<Permissions>, is_service: bool) -> Permissions {
    let mut permissions = permissions.unwrap_or_default();
    permissions.publish.deny.push(constant(CALLOUT_SUBJECT));
    if !is_service {
        let answers = constant("$SYS._INBOX.>");
        permissions.publish.deny.push(answers.clone());
        permissions.subscribe.deny.extend([constant(CALLOUT_SUBJECT), answers]);
    }
    permissions
}

fn rules(
    lists: &SubjectLists,
    may_name_queue: bool,
    variables: Option<&Variables<'_>>,
) -> Result<Rules, Invalid> {
    let read = |entries: &[String], is_deny: bool| {
        let mut rules = Vec::new();
        for entry in entries {
            let room = MAX_EXPANDED_ENTRIES.saturating_sub(rules.len());
            let results = match variables.filter(|_| entry.contains("{{")) {
                Some(variables) => variables.expand(entry, room)?,
                None => {
                    let rule = rule(entry, may_name_queue);
                    rules.push(rule.ok_or_else(|| invalid!("{entry:?} is not a valid subject"))?);
                    continue;
                }
            };
            let (count, earlier) = (results.len(), rules.len());
            rules.extend(results.into_iter().filter_map(|text| rule(&text?, may_name_queue)));
            // Leaving out an allowed subject is safe, and leaving out a denied one is not.
            if is_deny && rules.len() - earlier < count {
                return Err(invalid!("the denied {entry:?} gives no valid subject for this user"));
            }
        }
        Ok(rules)
    };
    Ok(Rules { allow: read(&lists.allow, false)?, deny: read(&lists.deny, true)? })
}

fn rule(text: &str, may_name_queue: bool) -> Option<Rule> {
    let (subject, queue) = match text.split_once(' ').filter(|_| may_name_queue) {
        Some((subject, queue)) => (subject, Some(queue.trim_start().parse().ok()?)),
        None => (text, None),
    };
    Some(Rule { subject: subject.parse().ok()?, queue })
}

fn constant(subject: &str) -> Rule {
    rule(subject, false).expect("a valid subject")
}
