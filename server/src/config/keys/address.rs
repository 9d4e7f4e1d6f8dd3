//! Hosts, ports and URLs.

use std::net::Ipv6Addr;

use midge_proto::Secret;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::config::options::LOOPBACK;
use crate::config::syntax::Value;
use crate::config::{Address, Credentials, LeafUrl, Proxy, Result, RouteUrl};

const DEFAULT_ROUTE_PORT: u16 = 6222;
const DEFAULT_LEAF_PORT: u16 = 7422;

/// The host and port that the configuration gives for a listener.
#[derive(Default)]
pub(super) struct Listen {
    pub host: Option<String>,
    /// `None` is the default or off; 0 is any free port.
    pub port: Option<u16>,
}

impl Listen {
    /// Takes `host:port`, `:port` or a port.
    pub fn set(&mut self, value: &Value) -> Result<()> {
        const WANTED: &str = "expected `host:port` or a port";
        let (host, port) = split_host(value.text()?);
        let (host, port) = port.map_or(("", host), |port| (host, port));
        let port =
            port.parse().ok().and_then(listener_port).ok_or_else(|| value.span.error(WANTED))?;
        if !host.is_empty() {
            self.host = Some(parse_host(host).ok_or_else(|| value.span.error(WANTED))?);
        }
        self.port = port;
        Ok(())
    }
}

/// Files and flags spell any free port as -1, and the default as 0.
fn listener_port(number: i64) -> Option<Option<u16>> {
    match number {
        -1 => Some(Some(0)),
        0 => Some(None),
        _ => number.try_into().ok().map(Some),
    }
}

/// Splits off a port, unless the colons are those of an IPv6 address.
fn split_host(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(super) fn parse_host(text: &str) -> Option<String> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let without_zone = bare.split('%').next().unwrap_or_default();
    (without_zone.parse::<Ipv6Addr>().is_ok() || Host::parse(bare).is_ok()).then(|| bare.into())
}

/// Splits `scheme://user:password@rest/`, of which all but the rest is optional.
fn split_url(value: &Value) -> Result<(Option<Credentials>, &str)> {
    let text = value.text()?.trim();
    let text = text.split_once("://").map_or(text, |(_scheme, text)| text);
    let (login, rest) = text.rsplit_once('@').unwrap_or(("", text));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(value.span.error("the credentials in this URL are not UTF-8")),
    };
    let credentials =
        Credentials { user: decode(user)?, password: Secret::from(decode(password)?) };
    Ok((
        Some(credentials).filter(|_| !login.is_empty()),
        rest.split('/').next().unwrap_or_default(),
    ))
}

fn parse_address(text: &str, default_port: u16) -> Option<Address> {
    let (host, port) = split_host(text);
    Some(Address::new(parse_host(host)?, port.map_or(Ok(default_port), str::parse).ok()?))
}

// A URL may hold a password, so no error here shows a value that could be a URL.
impl Value {
    pub(super) fn host(&self) -> Result<Option<String>> {
        let wrong = || self.span.error("expected a host name or an IP address, without a port");
        self.string()?.map(|host| parse_host(&host).ok_or_else(wrong)).transpose()
    }

    pub(super) fn port(&self) -> Result<Option<u16>> {
        listener_port(self.integer()?)
            .ok_or_else(|| self.expected("a port up to 65535, or -1 for any"))
    }

    /// `host` or `host:port`.
    pub(super) fn advertised(&self) -> Result<Option<Address>> {
        let (_, text) = split_url(self)?;
        let address = parse_address(text.strip_suffix(":-1").unwrap_or(text), 0);
        if address.is_none() && !text.is_empty() {
            return Err(self.span.error("expected `host` or `host:port`"));
        }
        Ok(address)
    }

    /// The routes in one string, which separates them by commas.
    pub(super) fn routes(&self) -> Result<Vec<RouteUrl>> {
        // A lone URL in a file may have a comma in its password.
        let text = self.text()?;
        let is_list = self.span.is_flag() || text.matches("://").count() > 1 || !text.contains('@');
        let urls = text.split(|c| c == ',' && is_list).filter(|url| !url.trim().is_empty());
        urls.map(|url| {
            let url = self.with_text(url);
            let (credentials, rest) = split_url(&url)?;
            // As with nats-server, `nats://:6222` means this machine.
            let rest = format!("{}{rest}", if rest.starts_with(':') { LOOPBACK } else { "" });
            let address =
                parse_address(&rest, DEFAULT_ROUTE_PORT).filter(|address| address.port != 0);
            let wrong = || self.span.error("expected a URL such as `nats://host:6222`");
            Ok(RouteUrl { address: address.ok_or_else(wrong)?, credentials })
        })
        .collect()
    }

    pub(super) fn leaf_url(&self) -> Result<LeafUrl> {
        let (text, (credentials, host)) = (self.text()?.trim(), split_url(self)?);
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.rsplit('@').next().unwrap_or(rest));
        let path = rest[host.len()..].trim_end_matches('/');
        let address = parse_address(host, DEFAULT_LEAF_PORT)
            .filter(|it| it.port != 0 && !text.contains(char::is_whitespace));
        Ok(LeafUrl {
            address: address
                .ok_or_else(|| self.span.error("expected a URL such as `nats-leaf://host:7422`"))?,
            credentials,
            requires_tls: matches!(&*scheme, "tls" | "wss"),
            websocket_path: matches!(&*scheme, "ws" | "wss").then(|| path.into()),
        })
    }

    pub(super) fn proxy_url(&self) -> Result<Proxy> {
        let (credentials, host) = split_url(self)?;
        let is_http = self.text()?.trim().to_ascii_lowercase().starts_with("http://");
        let wrong = || {
            self.span
                .error("expected a URL such as `http://proxy:3128`; midge has no TLS to a proxy")
        };
        let address = parse_address(host, 80).filter(|_| is_http).ok_or_else(wrong)?;
        Ok(Proxy { address, credentials, timeout: None })
    }

    /// Sets `listen` from an address or a URL, and returns the URL's credentials.
    pub(super) fn listen_url(&self, listen: &mut Listen) -> Result<Option<Credentials>> {
        let (credentials, rest) = split_url(self)?;
        // This is what `nats://$USER:$PASSWORD@host` becomes if a shell variable is unset.
        if credentials.as_ref().is_some_and(|it| it.user.is_empty())
            || self.text()?.ends_with(&format!(":@{rest}"))
        {
            return Err(self.span.error("the user or the password in this URL is empty"));
        }
        listen.set(&self.with_text(rest)).map(|()| credentials)
    }

    pub(super) fn url(&self, schemes: &[&str], example: &str) -> Result<Url> {
        let url = Url::parse(self.text()?).ok().filter(|url| schemes.contains(&url.scheme()));
        url.ok_or_else(|| self.span.error(format!("expected a URL such as `{example}`")))
    }
}
