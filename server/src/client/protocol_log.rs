//! The protocol trace of what a client sends.

use midge_proto::{ClientOp, Control, Encode, Escaped};
use tracing::trace;

use crate::broker::Client;
use crate::config::Logging;
use crate::transport::first_line;

#[cold]
pub(super) fn inbound(client: &Client, op: &ClientOp<'_>, logging: &Logging) {
    if !tracing::enabled!(tracing::Level::TRACE) {
        return;
    }
    if let ClientOp::Control(Control::Connect(json)) = op {
        // Printed from the parsed form, whose secrets cannot be printed.
        let Ok(connect) = midge_proto::Connect::parse(json) else { return };
        let (user, name, lang) = (connect.user, connect.name, connect.lang);
        return trace!("{client} - <<- [CONNECT user={user:?} name={name:?} lang={lang:?}]");
    }
    let mut head = Vec::new();
    op.encode_head(&mut head);
    trace!("{client} - <<- [{}]", first_line(&head));
    if let ClientOp::Pub(message) = op {
        let payload = if logging.trace_headers { &[] } else { message.payload };
        let mut shown = [message.headers.unwrap_or_default(), payload].concat();
        shown.truncate(logging.max_traced_msg_len.unwrap_or(usize::MAX));
        trace!("{client} - <<- MSG_PAYLOAD: [\"{}\"]", Escaped(&shown));
    }
}
