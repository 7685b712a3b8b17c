fn main() -> std::process::ExitCode {
    tfsync::main()
}
