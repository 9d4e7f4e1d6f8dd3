//! The check of route and leaf sessions on the real broker.

use midge_proto::{Leaf, Route, Side};
use midge_server::testing::converse_with_links;

use crate::stream;

/// Each line goes to a route, a leaf or a hub, as its first byte says. Whatever they send, the
/// node passes it on in whole, valid frames, and keeps nothing of a link once that is gone.
pub fn links(input: &[u8]) {
    let lines = input.split_inclusive(|&byte| byte == b'\n').filter_map(<[u8]>::split_first);
    let [route, leaf, hub] =
        converse_with_links(lines.map(|(to, line)| (usize::from(to % 3), line)));
    assert_whole_frames::<Route>(&route);
    assert_whole_frames::<Leaf>(&leaf);
    assert_whole_frames::<Leaf>(&hub);
}

fn assert_whole_frames<S: Side>(output: &[u8]) {
    let (_, rest) = stream::parse_in_steps::<S>(S::LIMITS, output, usize::MAX);
    assert_eq!(rest, Ok(0), "the node sent a broken frame");
}
