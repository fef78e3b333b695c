fn main() -> std::process::ExitCode {
    cdc_handoff::edge()
}
