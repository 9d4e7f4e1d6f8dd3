//! Checks of the parsers in `midge-proto`.

use midge_proto::{Client, Connect, Encode, Headers, HeadersBuf, Info, Route, Server};

use crate::stream;

/// What a client sends means the same however it is split, and encodes back to itself.
pub fn client(input: &[u8]) {
    stream::check::<Client>(input);
    documents(input);
}

/// Like [`client`], for what a server sends.
pub fn server(input: &[u8]) {
    stream::check::<Server>(input);
    documents(input);
}

/// Like [`client`], for routes. One parser reads the dialects of both nats-server and gnatsd.
pub fn route(input: &[u8]) {
    stream::check::<Route>(input);
    documents(input);
}

/// Any JSON on the first line that reads as a document is written back as the same one.
fn documents(input: &[u8]) {
    fn json(frame: &[u8]) -> &[u8] {
        let line = frame.split(|&byte| byte == b'\n').next().unwrap_or_default();
        &line[line.iter().take_while(|&&byte| byte != b'{').count()..]
    }
    if let Ok(connect) = Connect::parse(json(input)) {
        assert_eq!(Connect::parse(json(&connect.to_vec())), Ok(connect));
    }
    if let Ok(info) = Info::parse(json(input)) {
        assert_eq!(Info::parse(json(&info.to_vec())), Ok(info));
    }
}

/// A block that is built from the status and fields of another reads as those, and no more.
pub fn headers(input: &[u8]) {
    let Ok(headers) = Headers::parse(input) else { return };
    assert!(!headers.description().contains(&b'\n'));
    let mut copy = headers.status().map_or_else(HeadersBuf::default, HeadersBuf::with_status);
    let copied: Vec<_> =
        headers.iter().filter(|(name, value)| copy.push(name, value).is_ok()).collect();

    let copy = Headers::parse(copy.as_bytes()).expect("a built block is valid");
    assert_eq!(copy.status(), headers.status());
    assert_eq!(copy.iter().collect::<Vec<_>>(), copied);
}
