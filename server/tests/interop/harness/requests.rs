//! Requests on a raw connection.

use serde_json::Value;

use crate::fixture::Wire;

/// Sends a request with these header lines, and returns the first frame that answers it.
pub fn request(wire: &mut Wire, subject: &str, headers: &[String], payload: &str) -> String {
    let size = payload.len();
    let publish = if headers.is_empty() {
        format!("PUB {subject} answer {size}\r\n")
    } else {
        let block = format!("NATS/1.0\r\n{}\r\n\r\n", headers.join("\r\n"));
        format!("HPUB {subject} answer {} {}\r\n{block}", block.len(), block.len() + size)
    };
    wire.send(format!("SUB answer answer\r\n{publish}{payload}\r\n"));
    wire.receive().expect("an open connection")
}

/// The JSON that answers a request without headers.
pub fn request_json(wire: &mut Wire, subject: &str, payload: &str) -> Value {
    let frame = request(wire, subject, &[], payload);
    let json = frame.split_once('|').and_then(|(_, body)| serde_json::from_str(body).ok());
    json.unwrap_or_else(|| panic!("{subject} was answered with {frame}"))
}
