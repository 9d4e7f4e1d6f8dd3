//! The `websocket` block.

use super::address::Listen;
use super::interfaces::{Interfaces, Role};
use super::table::{Table, keys};
use super::{auth, tls};
use crate::config::syntax::Value;
use crate::config::{ConfigError, Options, Result, Tls, WebSocket};

#[derive(Default)]
pub(super) struct Draft {
    websocket: WebSocket,
    listen: Listen,
    no_tls: bool,
    authorization: auth::Draft,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// The host of the listener.
    "host net".default("[depends](#which-interface)") => draft.listen.host = value.host()?;
    /// Its port.
    "port".default("off") => draft.listen.port = value.port()?;
    /// `host:port`, `:port` or a port.
    "listen" => draft.listen.set(value)?;
    /// The `host` or `host:port` that clients are told in place of the real one.
    "advertise" => draft.websocket.advertise = value.advertised()?;
    /// A [block](#tls). Either this or `no_tls` is required.
    "tls" => draft.websocket.tls = tls::read(value)?;
    /// Serve plain `ws://`.
    "no_tls".default("false") => draft.no_tls = value.boolean()?;
    /// A request's `Origin`, if it has one, must be the address that it was sent to.
    "same_origin".default("false") => draft.websocket.same_origin = value.boolean()?;
    /// The only origins let in, as `https://host:port`.
    "allowed_origins allowed_origin allow_origins allow_origin origins origin".default("any")
        => draft.websocket.allowed_origins = value.each(origin)?;
    /// How long the HTTP upgrade may take.
    "handshake_timeout".default("2s") => value.duration_into(&mut draft.websocket.handshake_timeout)?;
    /// A block of further headers for the upgrade's response.
    "headers" => draft.websocket.headers = value.strings()?;
    /// A [block](#authorization) with one user or a token, which replaces the node's here.
    "authorization authentication".cumulative() => draft.set_authorization(value)?;
    /// Replaces the node's `no_auth_user` here.
    "no_auth_user" => draft.websocket.no_auth_user = value.string()?;
    /// The cookie that stands in for a missing user name.
    "user_cookie" => draft.websocket.user_cookie = value.name()?;
    /// The cookie that stands in for a missing password.
    "pass_cookie" => draft.websocket.pass_cookie = value.name()?;
    /// The cookie that stands in for a missing token.
    "token_cookie" => draft.websocket.token_cookie = value.name()?;
    /// The cookie that stands in for a missing user JWT, which must then be a bearer token.
    "jwt_cookie" => draft.websocket.jwt_cookie = value.name()?;
    /// Replaces the node's `ping_interval` here.
    "ping_interval" => draft.websocket.ping_interval = value.duration()?;
    /// Compression is declined, and clients go on without it.
    "compression compress".meaningless();
};

/// The part of the listener that a reload may not change.
pub(super) fn fixed_part(websocket: &WebSocket) -> (bool, WebSocket) {
    (websocket.tls.is_some(), WebSocket { tls: None, no_auth_user: None, ..websocket.clone() })
}

fn origin(value: &Value) -> Result<String> {
    if value.text()?.contains('*') {
        return Err(value
            .span
            .error("an origin has no wildcards")
            .advise("leave the list out to allow any"));
    }
    Ok(value.url(&["http", "https"], "https://example.com")?.origin().ascii_serialization())
}

impl Draft {
    fn set_authorization(&mut self, value: &Value) -> Result<()> {
        self.authorization = self.authorization.replaced_by(value)?;
        let authorization = &self.authorization;
        if let Some(permissions) = &authorization.permissions {
            return Err(permissions.span.error("only listed users can have permissions"));
        }
        (self.websocket.token, self.websocket.user) = authorization.login_only()?;
        self.websocket.auth_timeout = authorization.timeout;
        Ok(())
    }

    pub fn finish(
        self,
        options: &mut Options,
        interfaces: &Interfaces<'_>,
        running: Option<&Options>,
    ) -> Result<()> {
        let Self { websocket, listen, no_tls, .. } = self;
        if listen.port.is_some() && websocket.tls.is_none() && !no_tls {
            return Err(
                ConfigError::new("it needs a `tls` block or `no_tls: true`").in_key("websocket")
            );
        }
        let has_own_login = websocket.token.is_some() || websocket.user.is_some();
        let requires_login = has_own_login
            || options.authorization.requires_login() && websocket.no_auth_user.is_none()
            || websocket.tls.as_ref().is_some_and(Tls::requires_certificate);
        let bound = running.and_then(|it| it.websocket.as_ref()).map(|it| &it.listen);
        if let Some(binding) = interfaces.bind(Role::WebSocket, listen, requires_login, bound)? {
            options.websocket = Some(WebSocket { listen: binding.address, ..websocket });
            options.local_only.websocket = binding.is_local_only;
        }
        Ok(())
    }
}
