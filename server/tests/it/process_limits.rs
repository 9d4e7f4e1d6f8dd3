//! The limits that the process is started under.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::fixture::PATIENCE;

/// The body of `/varz`, from a server that a shell starts after running `ulimit`.
fn varz_after(ulimit: &str) -> serde_json::Value {
    let script = format!("ulimit {ulimit} && exec \"$0\" -a 127.0.0.1 -p -1 -m -1 --workers 1");
    let mut server = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_midge-server")])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = log.find_map(|line| Some(line.split_once("http monitor on ")?.1.to_owned()));
    let mut response = String::new();
    let fetched = TcpStream::connect(address.unwrap_or_default()).and_then(|mut socket| {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(b"GET /varz HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut response)
    });
    server.kill().unwrap();
    server.wait().unwrap();
    fetched.unwrap();
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[test]
fn a_limit_on_address_space_bounds_all_backlogs_together() {
    for ulimit in ["-v 1000000", "-d 1000000"] {
        let limit = varz_after(ulimit)["max_total_pending"].as_u64().unwrap();
        assert!(limit <= 1_000_000 * 1024 / 4, "{ulimit}: {limit}");
    }
}
