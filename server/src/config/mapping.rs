//! Subject mappings: the choice among weighted destinations.

use midge_proto::{Filter, Subject};

use super::Transform;

/// Rewrites the subjects that clients publish on.
#[derive(Debug, Clone, PartialEq)]
pub struct Mapping {
    /// The subjects that the mapping applies to.
    pub source: Filter,
    /// Where messages go. The weights add up to at most 100 for each `cluster`, and for `None`.
    pub destinations: Vec<Destination>,
}

/// Where a share of a [`Mapping`]'s messages goes.
#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    /// The rewrite.
    pub transform: Transform,
    /// The share, in percent.
    pub weight: u8,
    /// Confines the destination to nodes of this cluster, which then ignore the destinations that name none.
    pub cluster: Option<String>,
}

/// What a [`Mapping`] did with one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mapped {
    /// The message's new subject has been written out.
    Rewritten,
    /// The message keeps its subject.
    Unchanged,
    /// The message is to be discarded.
    Dropped,
}

impl Mapping {
    /// Draws a destination for `subject`, which matches the source, and appends it to `out`.
    #[doc(hidden)]
    pub fn apply(
        &self,
        subject: Subject<&[u8]>,
        cluster: Option<&str>,
        out: &mut Vec<u8>,
    ) -> Mapped {
        let within =
            |scope| self.destinations.iter().filter(move |to| to.cluster.as_deref() == scope);
        let scope = cluster.filter(|_| within(cluster).next().is_some());
        let is_certain = within(scope).next().is_some_and(|first| first.weight >= 100);
        let mut draw: u8 = if is_certain { 0 } else { rand::random_range(0..100) };
        for destination in within(scope) {
            if draw < destination.weight {
                destination.transform.apply(subject, out);
                return Mapped::Rewritten;
            }
            draw -= destination.weight;
        }
        // Listing the source gives it an exact share, which is how loss is simulated.
        let lists_source = within(scope).any(|to| to.transform.is_identity());
        if lists_source { Mapped::Dropped } else { Mapped::Unchanged }
    }
}
