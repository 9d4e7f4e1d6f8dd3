//! Why a leaf link ends, what the peer is told of it, and how long the dialler then waits.

use std::time::Duration;

use midge_proto::{Escaped, JsonError, ParseError, ProtocolError};

use crate::login::Refusal;
use crate::transport::CloseReason;

/// The waits after a refusal that only a change of configuration can mend.
const TOPOLOGY_DELAY: Duration = Duration::from_secs(30);
const VERSION_DELAY: Duration = Duration::from_secs(5);

const LOOP_ADVICE: &str = "links must form a tree, so remove one of the remotes that make this \
    ring. To reach several nodes of one hub, list them as the `urls` of a single remote";

/// `Display` is for the log. For a refusal it is also the text of the `-ERR`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Hangup {
    #[error("Loop detected for leafnode account={0:?}. Delaying attempt to reconnect for 30s")]
    Loop(String),
    #[error("remote leafnode has same cluster name")]
    SameCluster,
    #[error("attempted to connect to leaf node port")]
    ClientOnLeafPort,
    #[error("cluster name cannot contain spaces")]
    BlankInCluster,
    #[error("cluster name is reserved")]
    ReservedCluster,
    #[error("connection rejected since minimum version required is \"{}.{}.{}\"", .0[0], .0[1], .0[2])]
    TooOld([u32; 3]),
    #[error("Duplicate Remote LeafNode Connection")]
    Replaced,
    #[error("Stale Leaf Node Connection - Closing")]
    Unconfirmed,
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    /// A login was refused: what the peer is told, and the reason.
    #[error("{0}: {1}")]
    Refused(ProtocolError, String),
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error("its settings have changed")]
    Reconfigured,
    #[error("that is no leaf port; a remote must name the hub's `leafnodes` or `websocket` port")]
    WrongPort,
    #[error("{0}")]
    Failed(String),
    #[error("the peer said: {0}")]
    PeerError(String),
    #[error("{}", if *.0 == CloseReason::PeerClosed { "the peer hung up".into() } else { .0.to_string() })]
    Transport(CloseReason),
}

impl Hangup {
    pub fn failed(error: impl ToString) -> Self {
        Self::Failed(error.to_string())
    }

    pub fn refused(refusal: &Refusal, notice: ProtocolError) -> Self {
        Self::Refused(notice, refusal.to_string())
    }

    pub fn from_peer_error(text: &[u8]) -> Self {
        Self::PeerError(Escaped(&text[..text.len().min(256)]).to_string())
    }

    /// The text of the `-ERR` to send before closing.
    pub fn parting_error(&self) -> Option<String> {
        match self {
            Self::Parse(error) => Some(ProtocolError::from(*error).to_string()),
            Self::Refused(notice, _) => Some(notice.to_string()),
            Self::Json(_)
            | Self::Reconfigured
            | Self::WrongPort
            | Self::Failed(_)
            | Self::PeerError(_)
            | Self::Transport(_) => None,
            refusal => Some(refusal.to_string()),
        }
    }

    /// The cause, as the transport and monitoring class it.
    pub fn close_reason(&self) -> CloseReason {
        match self {
            Self::Transport(reason) => *reason,
            Self::Protocol(error) | Self::Refused(error, _) => error.into(),
            Self::Parse(error) => (&ProtocolError::from(*error)).into(),
            Self::Replaced | Self::Reconfigured => CloseReason::Kicked,
            _ => CloseReason::ProtocolViolation,
        }
    }

    /// Whether this end has refused as `refusal` does, or the peer has.
    fn is_like(&self, refusal: &str) -> bool {
        match self {
            Self::PeerError(text) => text.starts_with(refusal),
            own => own.to_string().starts_with(refusal),
        }
    }

    /// How long to wait before the next dial, if not the usual time.
    pub fn redial_delay(&self) -> Option<Duration> {
        if self.is_like("Loop detected") || self.is_like(&Self::SameCluster.to_string()) {
            Some(TOPOLOGY_DELAY)
        } else {
            self.is_like("connection rejected since minimum version").then_some(VERSION_DELAY)
        }
    }

    /// The reason, and what the operator can do about it.
    pub fn explained(&self) -> String {
        let advice = if self.is_like("Loop detected") {
            LOOP_ADVICE
        } else if self.is_like(&Self::SameCluster.to_string()) {
            "give the leaf's cluster, or a lone leaf's `server_name`, a name of its own"
        } else if self.is_like(&Self::Replaced.to_string()) {
            "if this repeats, two leaves have the same `server_name`"
        } else {
            return self.to_string();
        };
        format!("{self}; {advice}")
    }
}
