//! The one way of every message: from a client, from the node itself, or from a link.
//!
//! | Step | File |
//! |---|---|
//! | Trusted headers are cleaned, and a trace starts | `ingress`, `request_info`, `tracing` |
//! | Mapping, permission and reserved subjects | `ingress`, `leaf`, `reserved` |
//! | Matching and queue choice, in each account that the message reaches | `route` |
//! | Service imports and their responses | `route` |
//! | No responders; the trace's report | `ingress`, `tracing` |

mod ingress;
mod leaf;
mod lookahead;
mod request_info;
mod reserved;
mod route;
mod tracing;

pub(crate) use ingress::{Denied, Outcome};
pub(super) use ingress::{call_origin, deliver_as, publish, receive, receive_for_member};
pub(super) use leaf::receive_from_leaf;
pub(super) use lookahead::look_ahead;
pub(crate) use request_info::REQUEST_INFO;
