//! The `midge` binary.

fn main() -> std::process::ExitCode {
    midge_cli::main()
}
