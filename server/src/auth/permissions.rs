//! What one user, or the routes of one node, may publish and receive.
//!
//! Deny always wins. What a subscription receives is decided on each message's own subject, so
//! no wildcard reaches further than the rules do, however the subscription was admitted.

use midge_proto::{Filter, Subject, SubjectRules, Word};

use super::rules::RuleList;
use crate::config::{self, AllowResponses};

type Queue<'a> = Option<Word<&'a [u8]>>;

/// The verdict on a publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Publish {
    Allowed,
    Denied,
    /// Allowed only if the connection holds a grant for the subject.
    OnlyAsResponse,
}

/// Compiled permissions, shared by all of a user's connections.
pub(crate) struct Permissions {
    publish: Side,
    subscribe: Side,
    responses: Option<AllowResponses>,
    scanned_entries: usize,
}

impl Permissions {
    pub fn new(config: &config::Permissions) -> Self {
        Self::compile(&config.publish, &config.subscribe, config.responses)
    }

    fn compile(
        publish: &config::Rules,
        subscribe: &config::Rules,
        responses: Option<AllowResponses>,
    ) -> Self {
        let (publish, subscribe) = (Side::new(publish), Side::new(subscribe));
        let lists = [&publish.allow, &publish.deny, &subscribe.allow, &subscribe.deny];
        let scanned_entries = lists.into_iter().map(RuleList::scanned_entries).sum();
        Self { publish, subscribe, responses, scanned_entries }
    }

    /// Imports are what peers may publish, and exports what they may subscribe to.
    /// `None` if nothing is restricted.
    pub fn for_routes(config: &config::RoutePermissions) -> Option<Self> {
        (*config != config::RoutePermissions::default())
            .then(|| Self::compile(&config.import, &config.export, None))
    }

    #[inline]
    pub fn may_publish(&self, subject: Subject<&[u8]>) -> Publish {
        let Side { allow, deny } = &self.publish;
        if deny.matches(subject) {
            Publish::Denied
        } else if allow.matches(subject) {
            Publish::Allowed
        } else if self.responses.is_some() {
            Publish::OnlyAsResponse
        } else if allow.is_empty() {
            Publish::Allowed
        } else {
            Publish::Denied
        }
    }

    /// Whether a node may announce its interest in `filter` to its peers.
    pub fn may_import(&self, filter: Filter<&[u8]>) -> bool {
        self.publish.admits(filter.as_subject(), None)
    }

    /// False only if no subject that `filter` matches may be published.
    pub fn may_publish_any(&self, filter: Filter<&[u8]>) -> bool {
        let Side { allow, deny } = &self.publish;
        (allow.is_empty() || self.responses.is_some() || allow.overlaps(filter))
            && !deny.covers(filter)
    }

    /// False only if no subject that `filter` matches may be received in `queue`.
    pub fn may_receive_any(&self, filter: Filter<&[u8]>, queue: Queue<'_>) -> bool {
        if filter.is_literal() {
            return self.may_receive(filter.as_subject(), queue);
        }
        let Side { allow, deny } = &self.subscribe;
        let overlaps = |entry: &Filter| entry.intersection(filter).is_some();
        (allow.is_empty() || allow.overlaps(filter) || allow.naming(queue).any(overlaps))
            && !deny.covers(filter)
    }

    /// What may be published and what may be received, as a leaf's INFO lists them. A user who
    /// may send responses has no allow list there, since the leaf cannot know their subjects.
    pub fn describe(&self) -> [SubjectRules; 2] {
        let [mut publish, subscribe] = [&self.publish, &self.subscribe]
            .map(|side| SubjectRules { allow: side.allow.texts(), deny: side.deny.texts() });
        publish.allow.retain(|_| self.responses.is_none());
        [publish, subscribe]
    }

    /// Whether a `SUB` is accepted. It may still match subjects that it must not receive.
    pub fn may_subscribe(&self, subject: Subject<&[u8]>, queue: Queue<'_>) -> bool {
        self.subscribe.admits(subject, queue)
    }

    /// False only if [`Self::may_receive`] holds for every subject that `filter` matches.
    pub fn needs_delivery_check(&self, filter: Filter<&[u8]>, queue: Queue<'_>) -> bool {
        if filter.is_literal() {
            return !self.may_receive(filter.as_subject(), queue);
        }
        let Side { allow, deny } = &self.subscribe;
        let covers = |entry: &Filter| entry.covers(filter);
        let overlaps = |entry: &Filter| entry.intersection(filter).is_some();
        let is_narrowed = queue.is_some() && allow.queued().any(overlaps);
        let all_allowed = allow.is_empty()
            || allow.naming(queue).any(covers)
            || (!is_narrowed && allow.covers(filter));
        !all_allowed || deny.may_overlap(filter) || deny.naming(queue).any(overlaps)
    }

    /// Whether a message on `subject` may be delivered, by whatever path it came.
    #[inline]
    pub fn may_receive(&self, subject: Subject<&[u8]>, queue: Queue<'_>) -> bool {
        self.subscribe.allows(subject, queue) && !self.subscribe.denies(subject, queue)
    }

    /// How many entries a check may try one after another, which is what it costs.
    #[inline]
    pub fn scanned_entries(&self) -> usize {
        self.scanned_entries
    }

    /// The limits on responses, if the user may send any.
    pub fn responses(&self) -> Option<AllowResponses> {
        self.responses
    }
}

impl std::fmt::Debug for Permissions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Permissions").finish_non_exhaustive()
    }
}

struct Side {
    allow: RuleList,
    deny: RuleList,
}

impl Side {
    fn new(rules: &config::Rules) -> Self {
        Self { allow: RuleList::new(&rules.allow), deny: RuleList::new(&rules.deny) }
    }

    /// Queue entries that match the subject take the place of the plain ones.
    #[inline]
    fn allows(&self, subject: Subject<&[u8]>, queue: Queue<'_>) -> bool {
        let by_queue = queue.and_then(|queue| self.allow.matches_in_queue(subject, queue));
        by_queue.unwrap_or_else(|| self.allow.is_empty() || self.allow.matches(subject))
    }

    #[inline]
    fn denies(&self, subject: Subject<&[u8]>, queue: Queue<'_>) -> bool {
        self.deny.matches(subject)
            || queue.is_some_and(|queue| self.deny.matches_in_queue(subject, queue) == Some(true))
    }

    /// Reads a filter as a literal subject, except that denying `a.*` does not refuse `a.>`.
    fn admits(&self, subject: Subject<&[u8]>, queue: Queue<'_>) -> bool {
        let is_wholly_denied = || {
            subject.into_filter().ok().is_none_or(|filter| {
                self.deny.covers(filter) || self.deny.naming(queue).any(|it| it.covers(filter))
            })
        };
        self.allows(subject, queue) && !(self.denies(subject, queue) && is_wholly_denied())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::config::{Rule, Rules};

    fn any_filter() -> impl Strategy<Value = Filter> {
        let text =
            vec(select(&["a", "b", "ab", "*", ">"]), 1..4).prop_map(|tokens| tokens.join("."));
        text.prop_filter_map("a misplaced >", |text| text.parse().ok())
    }

    /// Short lists are scanned and long ones indexed.
    fn any_list() -> impl Strategy<Value = Vec<Rule>> {
        let queue = proptest::option::weighted(
            0.2,
            select(&["q", "r", "*"]).prop_map(|name| name.parse().unwrap()),
        );
        let rule =
            (any_filter(), queue).prop_map(|(subject, queue)| Rule { subject, queue }).boxed();
        prop_oneof![4 => vec(rule.clone(), 0..4), 1 => vec(rule, 16..20)]
    }

    fn all_subjects() -> Vec<String> {
        let tokens = ["a", "b", "ab", "c"];
        let mut subjects = tokens.map(String::from).to_vec();
        for parent in 0..4 + 16 + 64 {
            let children = tokens.map(|token| format!("{}.{token}", subjects[parent]));
            subjects.extend(children);
        }
        subjects
    }

    fn model_receives(rules: &Rules, subject: Subject<&[u8]>, queue: Option<&str>) -> bool {
        let about = |list: &[Rule]| -> Vec<Option<String>> {
            let matching = list.iter().filter(|rule| rule.subject.matches(subject));
            matching.map(|rule| rule.queue.as_ref().map(Filter::to_string)).collect()
        };
        let names_ours = |entry: &Option<String>| {
            queue.is_some() && [queue, Some("*")].contains(&entry.as_deref())
        };
        let (allow, deny) = (about(&rules.allow), about(&rules.deny));
        let allowed = if queue.is_some() && allow.iter().any(Option::is_some) {
            allow.iter().any(names_ours)
        } else {
            rules.allow.is_empty() || allow.contains(&None)
        };
        allowed && !deny.contains(&None) && !deny.iter().any(names_ours)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_subscription_receives_exactly_what_the_rules_allow_even_when_its_check_is_skipped(
            allow in any_list(),
            deny in any_list(),
            filter in any_filter(),
            queue in proptest::option::of(select(&["q", "r"])),
        ) {
            let rules = Rules { allow, deny };
            let permissions = Permissions::new(&config::Permissions { subscribe: rules.clone(), ..Default::default() });
            let word = queue.map(|name| Word::parse(name).unwrap());
            let is_checked = permissions.needs_delivery_check(filter.borrowed(), word);
            for subject in all_subjects() {
                let subject = Subject::parse(&subject).unwrap();
                let expected = model_receives(&rules, subject, queue);
                prop_assert_eq!(permissions.may_receive(subject, word), expected, "{}", subject);
                prop_assert!(expected || is_checked || !filter.matches(subject), "{} leaks", subject);
            }
        }
    }

    #[test]
    fn an_empty_token_in_a_queue_name_does_not_escape_a_deny_entry() {
        let rule = Rule { subject: "a".parse().unwrap(), queue: Some(">".parse().unwrap()) };
        let subscribe = Rules { allow: vec![], deny: vec![rule] };
        let permissions =
            Permissions::new(&config::Permissions { subscribe, ..Default::default() });
        let subject = Subject::parse("a").unwrap();
        assert!(permissions.may_subscribe(subject, None));
        assert!(!permissions.may_subscribe(subject, Word::parse("x..y").ok()));
    }
}
