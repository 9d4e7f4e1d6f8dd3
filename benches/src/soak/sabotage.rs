//! A relay that spoils one delivery on purpose, to show that the soak would notice.

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use midge_proto::{Parser, Server, ServerOp};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Node 0's own events, which no other node's outage can excuse.
const VICTIMS: &[u8] = b"soak.Event.0";

/// What happens to the delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Sabotage {
    Drop,
    Duplicate,
    Reorder,
}

impl Sabotage {
    /// Relays one client to `server`, and strikes at the first victim for which `is_time` holds.
    pub(super) async fn relay(
        self,
        listener: TcpListener,
        server: &str,
        is_time: impl Fn() -> bool,
    ) -> Result<()> {
        let (mut client, mut server) =
            (listener.accept().await?.0, TcpStream::connect(server).await?);
        let ((mut requests, to_client), (deliveries, mut to_server)) =
            (client.split(), server.split());
        let upstream = async { Ok(tokio::io::copy(&mut requests, &mut to_server).await?) };
        tokio::try_join!(upstream, self.downstream(deliveries, to_client, is_time)).map(drop)
    }

    async fn downstream(
        self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        is_time: impl Fn() -> bool,
    ) -> Result<()> {
        let (mut parser, mut input) = (Parser::<Server>::default(), BytesMut::new());
        let (mut has_struck, mut held_back) = (false, None::<Bytes>);
        while from.read_buf(&mut input).await? > 0 {
            while let Some((op, len)) = parser.parse(&input)? {
                let is_victim = matches!(op, ServerOp::Msg { message, .. } if message.subject.as_bytes() == VICTIMS);
                let frame = input.split_to(len).freeze();
                let mut frames = vec![frame];
                if is_victim && has_struck {
                    frames.extend(held_back.take());
                } else if is_victim && is_time() {
                    has_struck = true;
                    match self {
                        Self::Drop => frames.clear(),
                        Self::Duplicate => frames.extend_from_within(..),
                        Self::Reorder => held_back = frames.pop(),
                    }
                }
                to.write_all(&frames.concat()).await?;
            }
        }
        Ok(to.shutdown().await?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use midge_proto::{Encode, Message, Subject, Word};

    use super::super::checker::{Checker, Id, Kind, Reader, Violation};
    use super::*;

    /// Sends five events through the relay, and lets the checker judge what comes out.
    async fn verdict(sabotage: Sabotage, is_time: bool) -> Result<(), Violation> {
        let (mut checker, mut sent, mut relayed) = (Checker::default(), Vec::new(), Vec::new());
        for _ in 0..5 {
            let [event, _] = checker.send(0, Duration::ZERO);
            let (reply, payload) = (event.to_string(), vec![0; event.size()]);
            let message = Message::new(Subject::new(VICTIMS).unwrap(), &payload);
            let message = Message { reply: Subject::parse(&reply).ok(), ..message };
            ServerOp::Msg { sid: Word::parse("1").unwrap(), message }.encode(&mut sent);
        }
        sabotage.downstream(&sent[..], &mut relayed, || is_time).await.unwrap();

        let (mut reader, mut rest) = (Reader::resident(0), &relayed[..]);
        while let Some((ServerOp::Msg { message, .. }, len)) =
            Parser::<Server>::default().parse(rest).unwrap()
        {
            checker.receive(&mut reader, message.reply.map(Subject::into_bytes), message.size())?;
            rest = &rest[len..];
        }
        checker.judge_resident(&mut reader)
    }

    #[tokio::test]
    async fn each_sabotage_is_caught_and_called_by_its_name() {
        let (id, at) = (Id { kind: Kind::Event, origin: 0, number: 0 }, 0);
        assert_eq!(verdict(Sabotage::Drop, false).await, Ok(()));
        assert_eq!(verdict(Sabotage::Drop, true).await, Err(Violation::Lost { id, at }));
        assert_eq!(verdict(Sabotage::Duplicate, true).await, Err(Violation::Duplicated { id, at }));
        assert_eq!(verdict(Sabotage::Reorder, true).await, Err(Violation::Reordered { id, at }));
    }
}
