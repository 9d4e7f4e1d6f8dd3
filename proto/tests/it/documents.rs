//! The JSON of `INFO` and `CONNECT`.

use midge_proto::{Client, Connect, Control, Encode, Info, Route, RouteOp};

use crate::grammar::only;

#[test]
fn the_greetings_of_both_route_dialects_are_understood() {
    let gnatsd = r#"{"server_id":"E83R","version":"1.4.1","proto":1,"host":"127.0.0.1","port":6222,
        "auth_required":true,"max_payload":1048576,"connect_urls":["127.0.0.1:4222"]}"#;
    let info = Info::parse(gnatsd.as_bytes()).unwrap();
    assert_eq!((info.proto, info.port, info.auth_required, info.headers), (1, 6222, true, false));
    assert_eq!(info.connect_urls, ["127.0.0.1:4222"]);

    let current = r#"{"server_id":"NB5T","proto":3,"headers":true,"cluster":"c","lnoc":true,
        "compression":"not supported","route_pool_size":3,"import":{"allow":["in.>"]}}"#;
    let info = Info::parse(current.as_bytes()).unwrap();
    assert_eq!((info.proto, info.headers, info.cluster.as_deref()), (3, true, Some("c")));
    assert_eq!(info.import.unwrap().allow, ["in.>"]);
}

#[test]
fn a_document_is_one_line_and_reads_back() {
    let info = Info { server_name: "a\r\nPING".into(), ldm: true, ..Info::default() };
    let wire = String::from_utf8(info.to_vec()).unwrap();
    let RouteOp::Control(Control::Info(json)) = only::<Route>(&wire) else { panic!("{wire}") };
    assert_eq!(Info::parse(json), Ok(info));
}

#[test]
fn null_and_unknown_fields_count_as_absent() {
    let json = br#"{"verbose":null,"tls_required":null,"later":[{"a":1}]}"#;
    assert_eq!(Connect::parse(json), Ok(Connect::default()));
}

#[test]
fn untidy_json_reads_as_it_does_on_nats_server() {
    for (json, name) in [
        (r#"{"name":"a","name":"b"}"#, Some("b")),
        (r#"{"name":"a","name":null}"#, Some("a")),
        (r#"{"name":"a","NAME":"b"}"#, Some("b")),
        (r#"{"n\u0061me":"a","x":1e999,"x":"\ud800","\ud800":1}"#, Some("a")),
        (r#"{"name":"a\ud800b"}"#, Some("a\u{fffd}b")),
        (r#"{"name":"\udc00\ud83d\ude00\\ud800"}"#, Some("\u{fffd}\u{1f600}\\ud800")),
        (" null ", None),
    ] {
        let expected = Connect { name: name.map(Into::into), ..Connect::default() };
        assert_eq!(Connect::parse(json.as_bytes()), Ok(expected), "{json}");
    }
    assert!(Connect::parse(br#"{"name":1,"name":"b"}"#).is_err());
    assert!(Connect::parse("{\"name\":\"\\é\\".as_bytes()).is_err());
}

#[test]
fn bad_json_and_wrong_types_are_refused() {
    for json in
        ["", "{", "[]", "{}x", r#"{"verbose":"yes"}"#, r#"{"name":1}"#, r#"{"protocol":"1"}"#]
    {
        assert!(Connect::parse(json.as_bytes()).is_err(), "{json}");
    }
}

#[test]
fn credentials_never_print() {
    let json = r#"{"pass":"hunter2","auth_token":"hunter2","jwt":"hunter2","sig":"hunter2"}"#;
    let connect = Connect::parse(json.as_bytes()).unwrap();
    let error = Connect::parse(br#"{"verbose":"hunter2"}"#).unwrap_err();
    assert!(!format!("{connect:?} {error} {error:?}").contains("hunter2"));
    let line = format!("CONNECT {json}\r\n");
    assert_eq!(format!("{:?}", only::<Client>(&line)), "Control(Connect(..))");
}
