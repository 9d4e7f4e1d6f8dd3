//! The ways into a node, which have their own logins.

/// The port that a connection came through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entrance {
    Standard,
    WebSocket,
    Leaf,
    /// A leaf on the WebSocket port.
    LeafWebSocket,
}

impl Entrance {
    /// Its name in `allowed_connection_types`.
    pub fn connection_type(self) -> &'static str {
        match self {
            Self::Standard => "STANDARD",
            Self::WebSocket => "WEBSOCKET",
            Self::Leaf => "LEAFNODE",
            Self::LeafWebSocket => "LEAFNODE_WS",
        }
    }

    pub fn is_websocket(self) -> bool {
        matches!(self, Self::WebSocket | Self::LeafWebSocket)
    }

    pub fn is_leaf(self) -> bool {
        !matches!(self, Self::Standard | Self::WebSocket)
    }
}
