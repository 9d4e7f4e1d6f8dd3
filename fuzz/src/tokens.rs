//! The check of the server's reading of JWTs.

use midge_server::testing::{fault_of_token, read_claims};

use crate::config::rewrite;

/// A reason ends up in a log line, which a token must not make long.
const MAX_REASON_LEN: usize = 400;

/// The input is read as a token. Its first two lines are also signed, and read as the bodies of an
/// account and a user: they are refused with a short reason, or their mappings yield subjects.
pub fn tokens(input: &[u8]) {
    let fault = fault_of_token(&String::from_utf8_lossy(input));
    assert!(fault.is_none_or(|reason| reason.len() <= MAX_REASON_LEN));
    let mut lines = input.split(|&byte| byte == b'\n');
    match read_claims(lines.next().unwrap_or_default(), lines.next().unwrap_or_default()) {
        Ok((account, permissions)) => {
            let mapped = account.mappings.iter().flat_map(|mapping| &mapping.destinations);
            mapped.for_each(|destination| rewrite(&destination.transform));
            let mut published =
                permissions.iter().flat_map(|it| [&it.publish.allow, &it.publish.deny]).flatten();
            assert!(published.all(|rule| rule.queue.is_none()), "{permissions:?}");
        }
        Err(reason) => assert!(reason.len() <= MAX_REASON_LEN, "{reason}"),
    }
}

#[test]
fn the_seed_gets_past_every_check() {
    let (account, user) = include_str!("../seeds/tokens/claims").split_once('\n').unwrap();
    let (account, permissions) = read_claims(account.as_bytes(), user.as_bytes()).unwrap();
    assert_eq!((account.mappings.len(), account.exports.len(), permissions.len()), (1, 2, 2));
}
