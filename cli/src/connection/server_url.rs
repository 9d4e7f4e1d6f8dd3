//! A server's address as people type it.

use std::fmt;
use std::str::FromStr;

use midge_proto::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Credentials;

/// Why text is not a [`ServerUrl`]. It never quotes the text, which may hold a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    /// The syntax is wrong.
    #[error(transparent)]
    Syntax(#[from] url::ParseError),
    /// The scheme is not one of NATS's.
    #[error("the scheme must be nats, tcp, tls, ws or wss")]
    Scheme,
    /// A `/`, `?` or `#` comes before the `@`.
    #[error("write /, ? and # in credentials as %2F, %3F and %23")]
    UnescapedCredentials,
}

/// `[scheme://][user:password@|token@]host[:port]`. `Display` leaves the credentials out.
///
/// ```
/// use midge_cli::connection::ServerUrl;
///
/// let url: ServerUrl = "ann:secret@example.com".parse()?;
/// assert_eq!(url.to_string(), "nats://example.com:4222");
/// # Ok::<(), midge_cli::connection::UrlError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ServerUrl {
    pub(super) tls: bool,
    /// The HTTP path and query, if this is a WebSocket URL.
    pub(super) websocket_path: Option<String>,
    /// `host:port`, with an IPv6 address in brackets.
    pub(super) address: String,
    /// The name that the server's certificate may bear in place of the host of `address`.
    pub(super) tls_name: String,
    pub(super) credentials: Option<Credentials>,
}

impl ServerUrl {
    /// Whether the scheme is `ws` or `wss`.
    pub fn is_websocket(&self) -> bool {
        self.websocket_path.is_some()
    }

    /// `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The URL of a node that this one announced as `host:port`: same scheme, same credentials.
    pub fn sibling(&self, address: &str) -> Result<Self, UrlError> {
        let announced: Self = address.parse()?;
        // Nodes announce IP addresses, while their certificates may bear only the name that users dial.
        let is_ip = announced.tls_name.parse::<std::net::IpAddr>().is_ok();
        let tls_name = if is_ip { self.tls_name.clone() } else { announced.tls_name };
        Ok(Self { address: announced.address, tls_name, ..self.clone() })
    }
}

impl FromStr for ServerUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("nats", text));
        let (tls, is_websocket, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "nats" | "tcp" => (false, false, 4222),
            "tls" => (true, false, 4222),
            "ws" => (false, true, 80),
            "wss" => (true, true, 443),
            _ => return Err(UrlError::Scheme),
        };
        // Else part of the credentials would pass for the host, and be dialled and printed.
        if rest.rsplit_once('@').is_some_and(|(userinfo, _)| userinfo.contains(['/', '?', '#'])) {
            return Err(UrlError::UnescapedCredentials);
        }
        let url = Url::parse(&format!("{scheme}://{rest}"))?;
        let host = url.host_str().ok_or(url::ParseError::EmptyHost)?;
        let path = &url[url::Position::BeforePath..url::Position::AfterQuery];
        Ok(Self {
            tls,
            websocket_path: is_websocket.then(|| path.to_owned()),
            address: format!("{host}:{}", url.port().unwrap_or(default_port)),
            tls_name: host.trim_matches(['[', ']']).to_owned(),
            credentials: credentials_of(&url),
        })
    }
}

fn credentials_of(url: &Url) -> Option<Credentials> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    match (url.username(), url.password()) {
        ("", None) => None,
        (token, None) => Some(Credentials::Token(Secret::from(decode(token)))),
        (user, Some(password)) => {
            Some(Credentials::Password { user: decode(user), password: decode(password).into() })
        }
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match (self.is_websocket(), self.tls) {
            (false, false) => "nats",
            (false, true) => "tls",
            (true, false) => "ws",
            (true, true) => "wss",
        };
        write!(f, "{scheme}://{}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> ServerUrl {
        text.parse().unwrap()
    }

    #[test]
    fn schemes_and_ports_have_defaults() {
        for (typed, meant) in [
            ("localhost", "nats://localhost:4222"),
            (" 10.0.0.1:5 ", "nats://10.0.0.1:5"),
            ("tcp://h", "nats://h:4222"),
            ("TLS://[::1]", "tls://[::1]:4222"),
            ("ws://h/nats", "ws://h:80"),
            ("wss://u:p@h:443", "wss://h:443"),
        ] {
            assert_eq!(url(typed).to_string(), meant);
        }
    }

    #[test]
    fn credentials_are_percent_decoded() {
        let Some(Credentials::Password { user, password }) = url("a%40b:p%2F@ss@h").credentials
        else {
            panic!("no password");
        };
        assert_eq!((user.as_str(), password.expose()), ("a@b", "p/@ss"));
        assert!(matches!(url("t@h").credentials, Some(Credentials::Token(t)) if t.expose() == "t"));
    }

    #[test]
    fn malformed_urls_are_refused() {
        for typed in ["", "http://h", "h:port", "h:65536", "nats://", "tok/en@h", "u:1#2@h"] {
            assert!(typed.parse::<ServerUrl>().is_err(), "{typed}");
        }
    }

    #[test]
    fn an_announced_ip_address_is_verified_under_the_dialled_name() {
        let seed = url("tls://nats.example");
        assert_eq!(seed.sibling("10.0.0.2:1").unwrap().tls_name, "nats.example");
        assert_eq!(seed.sibling("b.example:1").unwrap().tls_name, "b.example");
        assert_eq!(seed.sibling("[::2]:1").unwrap().to_string(), "tls://[::2]:1");
    }
}
