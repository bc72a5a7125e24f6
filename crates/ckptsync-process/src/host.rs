//! The machine that this process runs on.

/// This machine's host name, as `uname -n` prints it.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}
