//! Judging an HTTP upgrade request (RFC 6455, section 4.2) and wording the response. No I/O.

use std::net::{IpAddr, SocketAddr};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use data_encoding::BASE64;
use httparse::{EMPTY_HEADER, Header, Request, Status};
use midge_proto::Secret;
use url::Url;

use crate::config::{WebSocket, is_local_request};

const MAX_HEADERS: usize = 128;
const ACCEPT_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// The cookies that stand in for what CONNECT leaves out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Cookies {
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub jwt: Option<Secret>,
}

/// Why a request is turned down. No text of the request is repeated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the request is malformed or too large")]
    Malformed,
    #[error("the request's method must be GET")]
    Method,
    #[error("the {0} header is missing or invalid")]
    Header(&'static str),
    #[error("the origin is not allowed")]
    Origin,
    #[error("this listener has no configured host, so it serves localhost only")]
    NotLocal,
    #[error("there is no MQTT, and leaves need a `leafnodes` listener as well")]
    ReservedPath,
}

impl Refusal {
    pub(super) fn response(self) -> String {
        let status = match self {
            Self::Malformed | Self::Header(_) => "400 Bad Request",
            Self::Origin | Self::NotLocal => "403 Forbidden",
            Self::ReservedPath => "404 Not Found",
            Self::Method => "405 Method Not Allowed\r\nAllow: GET",
        };
        let body = format!("{self}\n");
        format!(
            "HTTP/1.1 {status}\r\nSec-WebSocket-Version: 13\r\nConnection: close\r\n\
             Content-Type: text/plain\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }
}

/// An acceptable request.
#[derive(Debug)]
pub(super) struct Upgrade {
    accept: String,
    pub is_leaf: bool,
    pub cookies: Cookies,
    pub forwarded_for: Option<IpAddr>,
}

impl Upgrade {
    pub fn response(&self, options: &WebSocket) -> String {
        let extra: String =
            options.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\n{extra}\r\n",
            self.accept
        )
    }
}

pub(super) fn judge(
    head: &[u8],
    options: &WebSocket,
    is_local_only: bool,
    accepts_leaves: bool,
) -> Result<Upgrade, Refusal> {
    let mut storage = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut storage);
    let Ok(Status::Complete(_)) = request.parse(head) else { return Err(Refusal::Malformed) };
    if request.method != Some("GET") {
        return Err(Refusal::Method);
    }
    let path = request.path.and_then(|target| target.split('?').next()).unwrap_or_default();
    let is_leaf = path.ends_with("/leafnode");
    if path.ends_with("/mqtt") || is_leaf && !accepts_leaves {
        return Err(Refusal::ReservedPath);
    }

    let headers = Headers(request.headers);
    if is_local_only && !is_local_request(headers.values("Host"), headers.values("Origin")) {
        return Err(Refusal::NotLocal);
    }
    let host = headers.require("Host", |host| !host.is_empty())?;
    headers.require("Upgrade", |protocol| protocol.eq_ignore_ascii_case("websocket"))?;
    headers.require("Connection", |option| option.eq_ignore_ascii_case("upgrade"))?;
    headers.require("Sec-WebSocket-Version", |version| version == "13")?;
    let is_key = |key: &str| BASE64.decode(key.as_bytes()).is_ok_and(|bytes| bytes.len() == 16);
    let key = headers.require("Sec-WebSocket-Key", is_key)?;
    if !headers.values("Origin").all(|origin| allows_origin(options, origin, host)) {
        return Err(Refusal::Origin);
    }

    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{key}{ACCEPT_SUFFIX}").as_bytes());
    let cookie = |name: &Option<String>| headers.cookie(name.as_deref()?);
    Ok(Upgrade {
        accept: BASE64.encode(hash.as_ref()),
        is_leaf,
        forwarded_for: headers.forwarded_for(),
        cookies: Cookies {
            user: cookie(&options.user_cookie).map(String::from),
            password: cookie(&options.pass_cookie).map(Secret::from),
            token: cookie(&options.token_cookie).map(Secret::from),
            jwt: cookie(&options.jwt_cookie).map(Secret::from),
        },
    })
}

fn allows_origin(options: &WebSocket, origin: &[u8], host: &str) -> bool {
    let parse =
        |text: &str| Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
    let origin = str::from_utf8(origin).ok().and_then(parse);
    let scheme = if options.tls.is_some() { "https" } else { "http" };
    let is_same = || origin.is_some() && origin == parse(&format!("{scheme}://{host}"));
    let is_listed = || {
        origin
            .as_ref()
            .is_some_and(|origin| options.allowed_origins.contains(&origin.ascii_serialization()))
    };
    (!options.same_origin || is_same()) && (options.allowed_origins.is_empty() || is_listed())
}

struct Headers<'a>(&'a [Header<'a>]);

impl<'a> Headers<'a> {
    fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .iter()
            .filter(move |header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value)
    }

    /// The items of a header that is a list, and may be repeated.
    fn items(&self, name: &str, separator: u8) -> impl Iterator<Item = &'a str> {
        let items =
            self.values(name).flat_map(move |value| value.split(move |&byte| byte == separator));
        items.filter_map(|item| str::from_utf8(item.trim_ascii()).ok())
    }

    fn require(
        &self,
        name: &'static str,
        is_valid: impl Fn(&str) -> bool,
    ) -> Result<&'a str, Refusal> {
        self.items(name, b',').find(|item| is_valid(item)).ok_or(Refusal::Header(name))
    }

    /// The first address in `X-Forwarded-For` or, failing that, in `Forwarded` (RFC 7239).
    fn forwarded_for(&self) -> Option<IpAddr> {
        let pairs = self.items("Forwarded", b',').flat_map(|element| element.split(';'));
        let standard = pairs
            .filter_map(|pair| pair.trim().split_once('='))
            .filter(|(name, _)| name.eq_ignore_ascii_case("for"))
            .map(|(_, node)| node.trim_matches('"'));
        self.items("X-Forwarded-For", b',').chain(standard).find_map(|node| {
            let with_port = node.parse().map(|address: SocketAddr| address.ip());
            with_port.or_else(|_| node.trim_matches(['[', ']']).parse()).ok()
        })
    }

    fn cookie(&self, name: &str) -> Option<&'a str> {
        let value = self
            .items("Cookie", b';')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        Some(value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forwarded_address_is_the_first_that_a_proxy_header_gives() {
        for (name, value, expected) in [
            ("X-Forwarded-For", "192.0.2.1, 10.0.0.1", Some("192.0.2.1")),
            ("x-forwarded-for", "unknown, 192.0.2.1:4711", Some("192.0.2.1")),
            ("X-Forwarded-For", "2001:db8::1", Some("2001:db8::1")),
            (
                "Forwarded",
                "by=10.0.0.1;For=\"[2001:db8::1]:80\", for=10.0.0.2",
                Some("2001:db8::1"),
            ),
            ("X-Forwarded-For", "[ERR] forged", None),
        ] {
            let found = Headers(&[Header { name, value: value.as_bytes() }]).forwarded_for();
            assert_eq!(found, expected.map(|ip| ip.parse().unwrap()), "{value}");
        }
    }
}
