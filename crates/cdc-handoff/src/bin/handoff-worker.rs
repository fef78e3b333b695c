fn main() -> std::process::ExitCode {
    cdc_handoff::worker()
}
