//! The `evenkeel` command.

fn main() -> std::process::ExitCode {
    evenkeel::main(evenkeel::Build::THIS)
}
