//! The tools that are compared, and their exact commands.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use clap::ValueEnum;
use integration_tests::{Machine, Minio, Run, tools};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Tool {
    Ckptsync,
    S5cmd,
    Rclone,
    Aws,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ckptsync => "ckptsync",
            Self::S5cmd => "s5cmd",
            Self::Rclone => "rclone",
            Self::Aws => "aws",
        }
    }

    pub fn program(self) -> PathBuf {
        match self {
            Self::Ckptsync => tools::ckptsync().to_owned(),
            peer => tools::program(peer.name()),
        }
    }
}

/// One way to run a tool. It saves the folder `checkpoint-1` and restores it as `out/checkpoint-1`.
pub struct Contender {
    pub name: &'static str,
    pub tool: Tool,
    pub save: &'static str,
    pub restore: &'static str,
    /// Added to both commands.
    pub flags: &'static str,
    /// The `s3` settings in `~/.aws/config`.
    pub aws_settings: &'static [&'static str],
}

const S5CMD: Contender = Contender {
    name: "s5cmd",
    tool: Tool::S5cmd,
    save: "cp checkpoint-1/ s3://checkpoints/bench/",
    restore: "cp 's3://checkpoints/bench/*' out/checkpoint-1/",
    flags: "",
    aws_settings: &[],
};

const AWS: Contender = Contender {
    name: "aws",
    tool: Tool::Aws,
    save: "s3 cp checkpoint-1 s3://checkpoints/bench",
    restore: "s3 cp s3://checkpoints/bench out/checkpoint-1",
    // The CRT client speaks TLS to an http:// endpoint unless it is on the command line.
    flags: "--recursive --only-show-errors --endpoint-url $AWS_ENDPOINT_URL",
    aws_settings: &[
        "preferred_transfer_client = classic",
        "multipart_chunksize = 32MB",
    ],
};

/// Where no one setting of a peer wins on every machine, it runs with several.
pub const CONTENDERS: [Contender; 6] = [
    Contender {
        name: "ckptsync",
        tool: Tool::Ckptsync,
        save: "save checkpoint-1 s3://checkpoints/bench",
        restore: "restore s3://checkpoints/bench out",
        flags: "",
        aws_settings: &[],
    },
    S5CMD,
    Contender {
        name: "s5cmd, 16 MiB parts",
        save: "cp --part-size 16 --concurrency 8 checkpoint-1/ s3://checkpoints/bench/",
        restore: "cp --part-size 16 --concurrency 8 's3://checkpoints/bench/*' out/checkpoint-1/",
        ..S5CMD
    },
    Contender {
        name: "rclone",
        tool: Tool::Rclone,
        save: "copy checkpoint-1 minio:checkpoints/bench",
        restore: "copy minio:checkpoints/bench out/checkpoint-1",
        flags: "--s3-chunk-size 16M --s3-upload-concurrency 4 --s3-upload-cutoff 16M \
                --multi-thread-cutoff 32M --multi-thread-streams 4 --s3-use-unsigned-payload=true \
                --s3-disable-checksum --ignore-checksum --s3-no-check-bucket --s3-no-head \
                --no-check-dest",
        aws_settings: &[],
    },
    AWS,
    Contender {
        name: "aws, CRT",
        aws_settings: &[
            "preferred_transfer_client = crt",
            "multipart_chunksize = 16MB",
        ],
        ..AWS
    },
];

impl Contender {
    /// A fresh machine with this contender's settings.
    pub fn machine(&self, minio: &Minio) -> Machine {
        let machine = Machine::new().connected_to(minio);
        if !self.aws_settings.is_empty() {
            let config = format!("[default]\ns3 =\n  {}\n", self.aws_settings.join("\n  "));
            fs::create_dir(machine.home().join(".aws")).expect("an empty home");
            fs::write(machine.home().join(".aws/config"), config).expect("an empty home");
        }
        machine
    }

    /// `action` is its `save` or its `restore`.
    pub fn command(&self, machine: &Machine, minio: &Minio, action: &str) -> Command {
        let flags = self.flags.replace("$AWS_ENDPOINT_URL", &minio.endpoint());
        let mut command = machine.command(self.tool.program());
        command.args(shlex::split(&format!("{action} {flags}")).expect("closed quotes"));
        command
    }
}

/// Deletes all that a contender stored, and frees its disk space.
pub fn empty_store(minio: &Minio) {
    let client = Machine::new().connected_to(minio);
    client
        .command("rclone")
        .args(["delete", "--checkers=16", "minio:checkpoints"])
        .succeeds();
    minio.empty_trash();
}
