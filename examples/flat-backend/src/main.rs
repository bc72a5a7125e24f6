//! ckptsync with one more backend.

fn main() -> std::process::ExitCode {
    let mut registry = ckptsync::default_registry();
    ckptsync_flat::register(&mut registry);
    ckptsync_cli::main(registry)
}
