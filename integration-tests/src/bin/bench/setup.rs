//! Describes the hardware, and the versions of the programs.

use std::fs;
use std::path::PathBuf;
use std::thread::available_parallelism;

use integration_tests::{Machine, Run, tools};

use crate::report::Report;
use crate::tool::Tool;

pub fn describe(tools: &[Tool], report: &mut Report) {
    let machine = Machine::new();
    let output_of =
        |program: PathBuf, args: &[&str]| machine.command(program).args(args).succeeds().stdout;
    let version_of = |program, argument| {
        let text = output_of(program, &[argument]);
        text.lines().next().unwrap_or_default().to_owned()
    };
    let disk = output_of("df".into(), &["--output=fstype", "."]);

    let disk = disk.lines().last().unwrap_or_default();
    let cores = available_parallelism().map_or(0, usize::from);
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = load.split(' ').next().unwrap_or_default();

    let mut lines = vec![
        format!(
            "- CPU: {}, {cores} cores",
            proc_field("cpuinfo", "model name")
        ),
        format!("- Memory: {}", proc_field("meminfo", "MemTotal")),
        format!(
            "- System: {}, on {disk}",
            version_of("uname".into(), "-srm")
        ),
        format!("- Load average at the start: {load}"),
        format!(
            "- Server: {}",
            version_of(tools::program("minio"), "--version")
        ),
    ];
    lines.extend(tools.iter().map(|tool| {
        let argument = match tool {
            Tool::S5cmd | Tool::Restic => "version",
            _ => "--version",
        };
        format!(
            "- {}: {}",
            tool.name(),
            version_of(tool.program(), argument)
        )
    }));
    report.text(lines.join("\n"));
}

/// The bytes of memory that could be used without swapping.
pub fn available_memory() -> u64 {
    let field = proc_field("meminfo", "MemAvailable");
    field.trim_end_matches(" kB").parse::<u64>().unwrap_or(0) << 10
}

fn proc_field(file: &str, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{file}")).unwrap_or_default();
    let value = text
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1));
    value.unwrap_or("unknown").trim().to_owned()
}
