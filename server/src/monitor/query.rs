//! Options in a URL's query. Unknown ones are ignored, and an empty value asks for the default.

use std::borrow::Cow;
use std::str::FromStr;

use url::form_urlencoded;

use crate::jetstream::{HealthOptions, JszOptions, RaftzOptions};
use crate::snapshot::{BadOption, ConnzOptions, LeafzOptions, State, SubszOptions};

#[derive(Clone, Copy)]
pub(super) struct Query<'a>(pub &'a str);

/// How much `subs` asks to be told of subscriptions.
#[derive(PartialEq, Eq)]
pub(super) enum Listing {
    None,
    Subjects,
    Detail,
}

impl<'a> Query<'a> {
    pub(super) fn text(self, name: &str) -> Cow<'a, str> {
        let pair = form_urlencoded::parse(self.0.as_bytes()).find(|(key, _)| key == name);
        pair.map(|(_, value)| value).unwrap_or_default()
    }

    pub(super) fn flag(self, name: &'static str) -> Result<bool, BadOption> {
        let value = self.text(name);
        match value.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" => Ok(true),
            "" | "0" | "f" | "false" => Ok(false),
            _ => Err(BadOption::new(name, &value, "expected true or false")),
        }
    }

    fn number<T: FromStr + Default>(self, name: &'static str) -> Result<T, BadOption> {
        match &*self.text(name) {
            "" => Ok(T::default()),
            text => text.parse().map_err(|_| BadOption::new(name, text, "expected a whole number")),
        }
    }

    pub(super) fn listing(self) -> Result<Listing, BadOption> {
        if self.text("subs").eq_ignore_ascii_case("detail") {
            return Ok(Listing::Detail);
        }
        Ok(if self.flag("subs")? { Listing::Subjects } else { Listing::None })
    }

    fn state(self) -> Result<State, BadOption> {
        let value = self.text("state");
        match value.to_ascii_lowercase().as_str() {
            "" | "open" => Ok(State::Open),
            "closed" => Ok(State::Closed),
            "all" | "any" => Ok(State::All),
            _ => Err(BadOption::new("state", &value, "expected open, closed or all")),
        }
    }

    pub(super) fn connz(self) -> Result<ConnzOptions, BadOption> {
        let listing = self.listing()?;
        Ok(ConnzOptions {
            sort: self.text("sort").into(),
            auth: self.flag("auth")?,
            subscriptions: listing == Listing::Subjects,
            subscriptions_detail: listing == Listing::Detail,
            offset: self.number("offset")?,
            limit: self.number("limit")?,
            cid: self.number("cid")?,
            state: self.state()?,
            user: self.text("user").into(),
            acc: self.text("acc").into(),
            filter_subject: self.text("filter_subject").into(),
        })
    }

    pub(super) fn leafz(self) -> Result<LeafzOptions, BadOption> {
        Ok(LeafzOptions {
            subscriptions: self.listing()? != Listing::None,
            account: self.text("acc").into(),
        })
    }

    pub(super) fn jsz(self) -> Result<JszOptions, BadOption> {
        Ok(JszOptions {
            account: self.text("acc").into(),
            accounts: self.flag("accounts")?,
            streams: self.flag("streams")?,
            consumer: self.flag("consumers")?,
            config: self.flag("config")?,
            raft: self.flag("raft")?,
            leader_only: self.flag("leader-only")?,
            stream_leader_only: self.flag("stream-leader-only")?,
            offset: self.number("offset")?,
            limit: self.number("limit")?,
        })
    }

    pub(super) fn raftz(self) -> RaftzOptions {
        RaftzOptions { account: self.text("acc").into(), group: self.text("group").into() }
    }

    pub(super) fn health(self) -> Result<HealthOptions, BadOption> {
        Ok(HealthOptions {
            js_enabled_only: self.flag("js-enabled-only")? || self.flag("js-enabled")?,
            js_server_only: self.flag("js-server-only")?,
            details: self.flag("details")?,
            js_meta_only: self.flag("js-meta-only")?,
            account: self.text("account").into(),
            stream: self.text("stream").into(),
            consumer: self.text("consumer").into(),
        })
    }

    pub(super) fn subsz(self) -> Result<SubszOptions, BadOption> {
        Ok(SubszOptions {
            subscriptions: self.listing()? != Listing::None,
            offset: self.number("offset")?,
            limit: self.number("limit")?,
            account: self.text("acc").into(),
            test: self.text("test").into(),
        })
    }
}
