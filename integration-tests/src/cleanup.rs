//! Cleans up after a test process that dies before its destructors run.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Runs a shell script if this process dies. The shell waits for our end of a pipe to close, and
/// the kernel closes it no matter how we die. Dropping the guard cancels the script.
pub(crate) struct CleanupGuard(Child);

impl CleanupGuard {
    /// `script` gets `argument` as `$1`.
    pub(crate) fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "cleanup"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // In its own process group, the shell does not get the Ctrl-C that stops the tests.
            .process_group(0)
            .spawn();
        Self(shell.expect("sh starts"))
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder that is deleted even if the test process dies.
pub(crate) struct Scratch {
    dir: TempDir,
    _cleanup: CleanupGuard,
}

impl Scratch {
    pub(crate) fn new(purpose: &str) -> Self {
        Self::under(&env::temp_dir(), purpose)
    }

    pub(crate) fn under(parent: &Path, purpose: &str) -> Self {
        let dir = TempDir::with_prefix_in(format!("ckptsync-{purpose}-"), parent)
            .expect("a temporary folder");
        // The pause gives other guards time to kill any process that still writes here.
        let cleanup = CleanupGuard::new(r#"sleep 2; rm -rf "$1""#, dir.path());
        Self {
            dir,
            _cleanup: cleanup,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Creates a subfolder.
    pub(crate) fn folder(&self, name: &str) -> PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(&path).expect("a folder in the scratch folder");
        path
    }

    /// Creates a file that only we can read, which ssh and rsync require for secrets.
    pub(crate) fn file(&self, name: &str, text: &str) -> PathBuf {
        use std::os::unix::fs::PermissionsExt;
        let path = self.path().join(name);
        std::fs::write(&path, text).expect("a file in the scratch folder");
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).expect("a file of ours");
        path
    }
}
