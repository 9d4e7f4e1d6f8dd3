//! The state that a route's handshake hands on to the open route.

use std::sync::Arc;
use std::time::Instant;

use midge_proto::Info;

use crate::cluster::link::Link;
use crate::cluster::membership::{ClusterName, Event, LinkId};
use crate::cluster::mesh::Mesh;
use crate::cluster::peer::{DialectKind, Peer};
use crate::cluster::profile::Profile;

/// The handles that every phase of a session uses.
pub(super) struct Context {
    pub mesh: Arc<Mesh>,
    pub link: Arc<Link>,
    /// The profile that the peer was last told of.
    pub profile: Arc<Profile>,
}

/// The peer's first INFO, and the dialect that follows from it.
#[derive(Clone)]
pub(super) struct Greeting {
    pub info: Arc<Info>,
    pub peer: Arc<Peer>,
    pub dialect: DialectKind,
}

impl Context {
    pub fn report(&self, now: Instant, event: Event) -> Option<LinkId> {
        self.mesh.report(now, event)
    }

    pub fn report_name(&self, now: Instant, name: Option<&str>, is_dynamic: bool) {
        if let Some(name) = ClusterName::from_wire(name, is_dynamic)
            && self.profile.settings.uses_names()
        {
            self.report(now, Event::Named { link: self.link.id, name });
        }
    }
}
