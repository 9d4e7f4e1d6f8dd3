//! Subjects, filters and queue names that are written in this crate, and so are well-formed.

use std::fmt::Debug;
use std::str::FromStr;

use midge_cli::load::Subscription;

pub(crate) fn name<T: FromStr<Err: Debug>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().expect("a well-formed name")
}

pub(crate) fn subscription(filter: impl AsRef<str>) -> Subscription {
    Subscription { filter: name(filter), queue: None }
}
