//! What monitoring shows of a login by JWT.

use crate::config;

pub(crate) struct LoginDetails {
    /// `None` for a bearer token, which would let its reader log in.
    pub jwt: Option<Box<str>>,
    pub issuer_key: Box<str>,
    pub user_name: Box<str>,
    pub account_name: Box<str>,
    pub tags: Vec<String>,
    pub permissions: Option<config::Permissions>,
    /// The Unix second in which the login ends.
    pub expires: Option<i64>,
}
