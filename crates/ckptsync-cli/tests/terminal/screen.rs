//! Runs commands on a pseudo-terminal, and uses a terminal emulator to check what the screen shows.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::Machine;
use crate::machine::script;

const ROWS: u16 = 24;
const COLUMNS: u16 = 120;

struct Screen {
    /// Everything that was written to the terminal.
    bytes: String,
    /// What is left on the screen, without the empty rows at its end.
    rows: Vec<String>,
}

fn on_terminal(mut command: Command) -> Screen {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let size = Winsize {
        ws_row: ROWS,
        ws_col: COLUMNS,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&master, size).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let terminal = || File::options().write(true).open(&name).unwrap();
    command
        .env("TERM", "xterm")
        .stdout(terminal())
        .stderr(terminal());
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    // When the other end of a pseudo-terminal closes, Linux reports an error instead of end of
    // file.
    let _ = File::from(master).read_to_end(&mut bytes);
    child.wait().unwrap();
    let mut emulator = vt100::Parser::new(ROWS, COLUMNS, 0);
    emulator.process(&bytes);
    let rows: Vec<_> = emulator.screen().rows(0, COLUMNS).collect();
    let rows = rows.join("\n");
    Screen {
        bytes: String::from_utf8(bytes).unwrap(),
        rows: rows
            .trim_end()
            .lines()
            .map(|row| row.trim_end().to_owned())
            .collect(),
    }
}

fn with_large_checkpoint() -> Machine {
    let machine = Machine::new();
    for shard in 0..8 {
        machine.write(&format!("step-1/shard-{shard}"), vec![shard; 1 << 20]);
    }
    machine
}

#[test]
fn each_transfer_draws_a_bar_with_rate_and_time_left_and_then_removes_it() {
    let machine = with_large_checkpoint();
    for (line, action, result) in [
        (
            "save step-1 store",
            "saving step-1 [",
            "ckptsync: saved step-1",
        ),
        (
            "restore store out",
            "restoring step-1 [",
            "ckptsync: restored step-1",
        ),
        ("verify store", "verifying step-1 [", "ok"),
        ("sync step-1 copy", "syncing [", "ckptsync: copied 8 files"),
    ] {
        let Screen { bytes, rows } = on_terminal(machine.command(&format!("{line} --bwlimit 4M")));
        for part in [action, " of 8.0 MiB, ", "iB/s, ", " s left"] {
            assert!(bytes.contains(part), "no {part:?} in {bytes:?}");
        }
        assert!(rows[0].starts_with(result), "{rows:?}");
        assert!(!rows.concat().contains(action), "{rows:?}");
    }
}

#[test]
fn there_is_no_bar_with_quiet_with_json_inside_a_run_or_without_a_terminal() {
    let machine = with_large_checkpoint();
    for (name, value) in [
        ("CKPTSYNC_QUIET", "1"),
        ("CKPTSYNC_LOG_FORMAT", "json"),
        ("CKPTSYNC_DIR", "/out"),
    ] {
        let mut command = machine.command("save step-1 store --bwlimit 16M");
        command.env(name, value);
        let bytes = on_terminal(command).bytes;
        assert!(
            !bytes.is_empty() && !bytes.contains("step-1 ["),
            "{name}: {bytes:?}"
        );
    }
    let log = machine
        .with(&[("TERM", "xterm")], "save step-1 store --bwlimit 16M")
        .log;
    assert!(!log.contains(['\r', '\x1b']), "{log:?}");
}

#[test]
fn a_line_goes_below_the_trainers_bar_and_leaves_no_empty_row() {
    let machine = Machine::new();
    let trainer = r#"
        import sys
        sys.stderr.write("\r 50%|#####     |")
        sys.stderr.flush()
        os.makedirs("out/step-1")
        Path("out/step-1/DONE").write_text("yes")
"#;
    let mut command = machine.command("run out store --marker DONE -- python3 -c");
    command.arg(script(trainer));
    let Screen { bytes, rows } = on_terminal(command);
    assert_eq!(rows[1], " 50%|#####     |", "{rows:?}");
    assert!(rows[2].starts_with("ckptsync: saved step-1"), "{rows:?}");
    assert!(rows[3].starts_with("ckptsync: step 1 is safe"), "{rows:?}");
    assert!(!bytes.contains("step-1 ["), "{bytes:?}");
}

#[test]
fn errors_and_help_are_coloured_unless_no_color_is_set() {
    let machine = Machine::new();
    for line in ["restore store out", "--help"] {
        assert!(
            on_terminal(machine.command(line)).bytes.contains('\x1b'),
            "{line}"
        );
        let mut plain = machine.command(line);
        plain.env("NO_COLOR", "1");
        assert!(!on_terminal(plain).bytes.contains('\x1b'), "{line}");
    }
}
