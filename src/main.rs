//! The `stepdown` binary.

fn main() -> std::process::ExitCode {
    stepdown::run(std::env::args_os())
}
