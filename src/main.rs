use std::process::ExitCode;

fn main() -> ExitCode {
    peerkeeper::main()
}
