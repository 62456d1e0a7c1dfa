fn main() -> std::process::ExitCode {
    operator_reloader::cli::main()
}
