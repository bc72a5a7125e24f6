//! The one place where the built-in backends are registered.

use ckptsync_core::Registry;

/// A registry with every backend that is compiled in. Add your own with [`Registry::register`].
pub fn default_registry() -> Registry {
    let mut registry = Registry::new();
    ckptsync_fs::register(&mut registry);
    ckptsync_object_store::register(&mut registry);

    #[cfg(not(feature = "s3"))]
    registry.register_left_out("s3", &["s3"]);
    #[cfg(not(feature = "gcs"))]
    registry.register_left_out("gcs", &["gs", "gcs"]);

    #[cfg(feature = "opendal")]
    ckptsync_opendal::register(&mut registry);
    #[cfg(not(feature = "opendal"))]
    registry.register_left_out(
        "opendal",
        &[
            "opendal", "sftp", "webdav", "webdavs", "webhdfs", "swebhdfs", "az", "azblob",
        ],
    );

    #[cfg(feature = "rsync")]
    ckptsync_rsync::register(&mut registry);
    #[cfg(not(feature = "rsync"))]
    registry.register_left_out("rsync", &["rsync", "ssh"]);

    #[cfg(feature = "command")]
    ckptsync_command::register(&mut registry);
    #[cfg(not(feature = "command"))]
    registry.register_left_out("command", &["command"]);

    registry
}
