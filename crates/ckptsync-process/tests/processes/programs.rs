use std::fs;
use std::os::unix::fs::PermissionsExt;

use ckptsync_core::ErrorKind;
use ckptsync_process::find_program;

#[test]
fn a_program_in_path_is_found() {
    assert!(find_program("sh").unwrap().ends_with("sh"));
}

#[test]
fn each_reason_that_a_command_cannot_run_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let script = |name: &str, text: &str, mode: u32| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    };
    for (program, reason) in [
        ("no-such-trainer".into(), "not in PATH"),
        ("".into(), "not in PATH"),
        (folder.path().join("absent"), "no such file"),
        (folder.path().to_owned(), "a folder"),
        (script("plain.py", "print()", 0o644), "not executable"),
        (
            script("dos.sh", "#!/bin/sh\r\n", 0o755),
            r#""/bin/sh\r" does not exist"#,
        ),
    ] {
        let error = find_program(&program).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.hint().is_some());
    }
}
