//! The order in which a peer must introduce itself.
//!
//! Each side sends its own greeting at once, so this only judges what arrives. Checking the
//! credentials, and deciding whether the connection becomes a route, are left to the caller.

use midge_proto::{Connect, Control, Info, ProtocolError, RouteOp};

use super::hangup::Hangup;

/// What the peer must send next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    /// The peer dialled, and must start with CONNECT.
    Connect,
    Info,
    /// The peer's close: it opened this connection for a single account, which we do not offer.
    Close,
}

/// What the caller must do after an operation.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// Check these credentials before reading on.
    Login(Box<Connect>),
    /// The handshake is over.
    Greeted(Box<Info>),
    /// Answer with PONG.
    Pinged,
    Nothing,
}

impl Handshake {
    pub fn new(did_dial: bool) -> Self {
        if did_dial { Self::Info } else { Self::Connect }
    }

    pub fn step(&mut self, op: RouteOp<'_>) -> Result<Progress, Hangup> {
        match (*self, op) {
            (Self::Connect, RouteOp::Control(Control::Connect(json))) => {
                let connect = Connect::parse(json)?;
                if connect.lang.as_ref().is_some_and(|lang| !lang.is_empty()) {
                    return Err(ProtocolError::ClientOnRoutePort.into());
                }
                *self = Self::Info;
                Ok(Progress::Login(Box::new(connect)))
            }
            (Self::Connect, _) => Err(ProtocolError::AuthorizationViolation.into()),
            (_, RouteOp::Control(Control::Err(text))) => Err(Hangup::from_peer_error(text)),
            (_, RouteOp::Control(Control::Ping)) => Ok(Progress::Pinged),
            (Self::Info, RouteOp::Control(Control::Info(json))) => self.greeted(Info::parse(json)?),
            (Self::Info, RouteOp::Control(Control::Pong | Control::Ok)) | (Self::Close, _) => {
                Ok(Progress::Nothing)
            }
            (Self::Info, _) => Err(ProtocolError::UnknownOperation.into()),
        }
    }

    /// Why to hang up on a peer that has stalled here.
    pub fn timed_out(self) -> Hangup {
        match self {
            Self::Connect => ProtocolError::AuthenticationTimeout.into(),
            Self::Info => Hangup::NoGreeting,
            Self::Close => Hangup::Dedicated,
        }
    }

    fn greeted(&mut self, info: Info) -> Result<Progress, Hangup> {
        if info.server_id.is_empty() {
            Err(Hangup::Anonymous)
        } else if info.client_id.is_some() {
            Err(Hangup::ClientPort)
        } else if info.gateway_url.as_ref().is_some_and(|url| !url.is_empty()) {
            Err(Hangup::Gateways)
        } else if info.route_account.as_ref().is_some_and(|account| !account.is_empty()) {
            *self = Self::Close;
            Ok(Progress::Nothing)
        } else {
            Ok(Progress::Greeted(Box::new(info)))
        }
    }
}

#[cfg(test)]
mod tests {
    use midge_proto::{Parser, Route};

    use super::*;

    /// The outcome of the last of `lines`.
    fn after(did_dial: bool, lines: &[&str]) -> Result<Progress, Hangup> {
        let mut handshake = Handshake::new(did_dial);
        lines.iter().try_fold(Progress::Nothing, |_, line| {
            let line = format!("{line}\r\n");
            let (op, _) = Parser::<Route>::default().parse(line.as_bytes())?.unwrap();
            handshake.step(op)
        })
    }

    const INFO: &str = r#"INFO {"server_id":"A"}"#;

    #[test]
    fn a_dialler_must_start_with_connect() {
        for opening in [INFO, "PING", "RS+ $G news"] {
            assert_eq!(after(false, &[opening]), Err(ProtocolError::AuthorizationViolation.into()));
        }
        assert!(matches!(after(false, &["CONNECT {}", INFO]), Ok(Progress::Greeted(_))));
    }

    #[test]
    fn a_client_on_the_route_port_and_a_route_to_the_client_port_are_named() {
        let client = after(false, &[r#"CONNECT {"lang":"go"}"#]);
        assert_eq!(client, Err(ProtocolError::ClientOnRoutePort.into()));
        let client_info = r#"INFO {"server_id":"A","client_id":4}"#;
        assert_eq!(after(true, &[client_info]), Err(Hangup::ClientPort));
    }

    #[test]
    fn interest_cannot_precede_the_greeting() {
        assert_eq!(after(true, &["RS+ $G news"]), Err(ProtocolError::UnknownOperation.into()));
    }

    #[test]
    fn a_connection_for_one_account_never_becomes_a_route() {
        let dedicated = r#"INFO {"server_id":"A","route_account":"$SYS"}"#;
        assert_eq!(after(false, &["CONNECT {}", dedicated, INFO]), Ok(Progress::Nothing));
        let refusal = "-ERR 'Not possible to have a dedicated route for account \"$SYS\"'";
        assert_eq!(after(false, &["CONNECT {}", refusal]), Err(Hangup::Dedicated));
    }
}
