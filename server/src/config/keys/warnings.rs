//! Warnings about options that are valid one by one, but may not do together what was meant.

use crate::config::syntax::Load;
use crate::config::{HandshakeFirst, Options};

const LARGE_PAYLOAD: usize = 8 << 20;

pub(super) fn warn(options: &Options, load: &Load) {
    let tls = options.tls.as_ref();
    let websocket_tls = options.websocket.as_ref().and_then(|websocket| websocket.tls.as_ref());
    let warnings = [
        (
            options.max_payload > LARGE_PAYLOAD,
            "max_payload is over 8MB; such messages delay all others on their way",
        ),
        (
            options.allow_non_tls
                && tls.is_some_and(|tls| tls.handshake_first == HandshakeFirst::Always),
            "`allow_non_tls` has no effect beside `handshake_first: true`",
        ),
        (
            websocket_tls.is_some_and(|tls| tls.handshake_first != HandshakeFirst::No),
            "`handshake_first` has no effect on WebSocket, where TLS always comes first",
        ),
        (
            options.authorization.no_auth_user.is_some()
                && tls.is_some_and(|tls| tls.verify_and_map),
            "`no_auth_user` has no effect on a listener with `verify_and_map`",
        ),
        (
            options.accounts.iter().any(|account| account.name.contains(['.', '*', '>'])),
            "an account with `.`, `*` or `>` in its name cannot be asked about through `$SYS`, \
             and its `max_connections` counts for each node alone",
        ),
    ];
    for (_, warning) in warnings.into_iter().filter(|(applies, _)| *applies) {
        load.warn(|| warning.into());
    }
}
