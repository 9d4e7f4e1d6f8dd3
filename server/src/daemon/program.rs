//! The name that the program was started under, which may be `nats-server`.

use std::path::Path;

pub fn program_name() -> String {
    let invoked = std::env::args_os().next().unwrap_or_default();
    Path::new(&invoked)
        .file_name()
        .map_or("midge-server".into(), |name| name.to_string_lossy().into())
}
