fn main() -> std::process::ExitCode {
    standpipe::cli::delegate()
}
