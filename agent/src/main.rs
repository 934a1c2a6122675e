fn main() -> std::process::ExitCode {
    keelson::cli::main(keelson_commit::version!())
}
