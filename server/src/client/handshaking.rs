//! A client that has no identity yet. Nothing that it sends reaches the broker.

use std::time::Instant;

use bytes::Bytes;
use midge_proto::{ClientOp, Connect, Control, ParseError, ProtocolError};
use tracing::debug;

use super::protocol_log;
use super::session::Session;
use crate::login::Login;
use crate::transport::{CloseReason, Connection, Consumed, Event, Pace};

pub(super) struct Handshaking<'a> {
    session: &'a mut Session,
    opened_at: Instant,
}

/// How a client has begun.
enum Opening {
    Connect(Box<Connect>),
    /// With some other operation, which runs once the client has an identity.
    Anonymous,
}

impl<'a> Handshaking<'a> {
    pub(super) fn new(session: &'a mut Session) -> Self {
        Self { session, opened_at: Instant::now() }
    }

    /// Reads the client's first operation, and returns who the client is.
    pub(super) async fn run(mut self, connection: &mut Connection) -> Result<Login, CloseReason> {
        loop {
            let login_deadline =
                self.session.port().authenticator.timeout().map(|it| self.opened_at + it);
            let must_connect = login_deadline.is_some();
            // A stranger gets no payload buffered on its behalf.
            self.session.limit_payload(if must_connect {
                0
            } else {
                self.session.settings.options.max_payload
            });
            let deadline = login_deadline.unwrap_or(self.session.liveness.next_check);
            let read = |input: &Bytes| {
                let (consumed, opening) = self.read(input, must_connect);
                (consumed, None, opening)
            };
            match connection.next(deadline, Pace::Never, read).await {
                Event::Read(Ok(Some(Opening::Connect(connect)))) => {
                    return self.session.connect(&connect, None, connection).await;
                }
                Event::Read(Ok(Some(Opening::Anonymous))) => {
                    return self.session.authenticate(None, None, connection).await;
                }
                Event::Read(Ok(None)) => {}
                Event::Read(Err(error)) => return Err(self.session.fail(&error)),
                Event::Timer { .. } if must_connect => {
                    return Err(self.session.fail(&ProtocolError::AuthenticationTimeout));
                }
                Event::Timer { was_busy } => self.session.check_liveness(was_busy)?,
                Event::Notified => drop(self.session.refresh()),
                Event::Closed(reason) => return Err(reason),
            }
        }
    }

    fn read(
        &mut self,
        input: &[u8],
        must_connect: bool,
    ) -> (Consumed, Result<Option<Opening>, ProtocolError>) {
        let Session { parser, client, settings, .. } = &mut *self.session;
        let (used, opening) = match parser.parse(input) {
            Ok(None) => {
                return (Consumed::All { used: 0, next_frame_len: parser.frame_len() }, Ok(None));
            }
            Ok(Some((op @ ClientOp::Control(Control::Connect(json)), len))) => {
                protocol_log::inbound(client, &op, &settings.options.logging);
                let connect = Connect::parse(json).map_err(|_| ProtocolError::UnknownOperation);
                (len, connect.map(Box::new).map(Opening::Connect))
            }
            Ok(Some(_)) if must_connect => (0, Err(ProtocolError::AuthorizationViolation)),
            Ok(Some(_)) => (0, Ok(Opening::Anonymous)),
            Err(error) => {
                debug!("{client} - Bad input: {error}");
                let is_told =
                    !must_connect || matches!(error, ParseError::ControlLineTooLong { .. });
                (0, Err(if is_told { error.into() } else { ProtocolError::AuthorizationViolation }))
            }
        };
        (Consumed::Part { used }, opening.map(Some))
    }
}
