//! The tools that are compared, and their exact commands.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use clap::ValueEnum;
use integration_tests::{Machine, Minio, Run, tools};

use crate::medium::Medium;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Tool {
    Ckptsync,
    S5cmd,
    Rclone,
    Aws,
    Restic,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ckptsync => "ckptsync",
            Self::S5cmd => "s5cmd",
            Self::Rclone => "rclone",
            Self::Aws => "aws",
            Self::Restic => "restic",
        }
    }

    /// Whether it is so far behind the other peers that one round, on disk, is enough to show it.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Aws | Self::Restic)
    }

    pub fn program(self) -> PathBuf {
        match self {
            Self::Ckptsync => tools::ckptsync().to_owned(),
            Self::Restic => tools::cache().join("restic/bin/restic"),
            peer => tools::program(peer.name()),
        }
    }
}

/// One way to run a tool. It saves the folder `checkpoint-1` and restores it as `out/checkpoint-1`.
#[derive(Clone)]
pub struct ToolConfig {
    pub name: String,
    pub tool: Tool,
    /// The command that creates an empty store. It is not timed.
    pub init: Option<String>,
    pub save: String,
    pub restore: String,
    /// The `s3` settings in `~/.aws/config`.
    pub aws_settings: Vec<String>,
    /// Whether the tool sends less if an earlier checkpoint is in the store.
    pub deduplicates: bool,
}

pub const PLAIN: &str = "ckptsync";
pub const PACKED: &str = "ckptsync, packed";
pub const DELTA: &str = "ckptsync, delta";
pub const URI: &str = "s3://checkpoints/bench";
pub const RESTIC_REPOSITORY: &str = "--quiet --repo s3:$AWS_ENDPOINT_URL/checkpoints/bench";

/// For a few large files on a nearby server. A peer appears with several settings if none of them
/// is the best in every figure.
pub fn for_large_files() -> Vec<ToolConfig> {
    vec![
        ToolConfig::plain(),
        ToolConfig::s5cmd("s5cmd", "cp"),
        ToolConfig::s5cmd("s5cmd, 16 MiB parts", "cp --part-size 16 --concurrency 8"),
        ToolConfig::rclone(4, 4),
        ToolConfig::aws(32, 10),
        ToolConfig::aws_crt(),
        ToolConfig::tuned_restic(5),
    ]
}

pub fn for_small_files() -> Vec<ToolConfig> {
    vec![
        ToolConfig::plain(),
        ToolConfig::packed(),
        ToolConfig::s5cmd("s5cmd", "cp"),
        ToolConfig::s5cmd("s5cmd, 32 workers", "--numworkers 32 cp"),
        ToolConfig::rclone(4, 32),
        ToolConfig::aws_crt(),
        ToolConfig::tuned_restic(5),
    ]
}

/// The peers get enough connections to make up for the latency.
pub fn for_a_distant_store() -> Vec<ToolConfig> {
    vec![
        ToolConfig::plain(),
        ToolConfig::s5cmd("s5cmd, 16 streams", "cp --part-size 16 --concurrency 16"),
        ToolConfig::rclone(16, 8),
        ToolConfig::aws_crt(),
        ToolConfig::tuned_restic(16),
    ]
}

/// One setting of each tool.
pub fn one_of_each() -> Vec<ToolConfig> {
    vec![
        ToolConfig::plain(),
        ToolConfig::s5cmd("s5cmd", "cp"),
        ToolConfig::rclone(4, 4),
        ToolConfig::aws_crt(),
        ToolConfig::tuned_restic(5),
    ]
}

impl ToolConfig {
    fn new(name: &str, tool: Tool, save: String, restore: String) -> Self {
        Self {
            name: name.to_owned(),
            tool,
            init: None,
            save,
            restore,
            aws_settings: Vec::new(),
            deduplicates: false,
        }
    }

    pub fn plain() -> Self {
        let (save, restore) = (
            format!("save checkpoint-1 {URI}"),
            format!("restore {URI} out"),
        );
        Self::new(PLAIN, Tool::Ckptsync, save, restore)
    }

    pub fn packed() -> Self {
        Self {
            name: PACKED.to_owned(),
            save: format!("save checkpoint-1 {URI} --layout packed"),
            deduplicates: true,
            ..Self::plain()
        }
    }

    pub fn delta() -> Self {
        Self {
            name: DELTA.to_owned(),
            save: format!("save checkpoint-1 {URI} --layout delta"),
            ..Self::packed()
        }
    }

    pub fn s5cmd(name: &str, copy: &str) -> Self {
        let save = format!("--log error {copy} checkpoint-1/ {URI}/");
        let restore = format!("--log error {copy} '{URI}/*' out/checkpoint-1/");
        Self::new(name, Tool::S5cmd, save, restore)
    }

    /// rclone with every optional check turned off.
    fn rclone(streams: u32, files: u32) -> Self {
        let flags = format!(
            "--transfers {files} --s3-upload-concurrency {streams} --multi-thread-streams {streams} \
             --s3-chunk-size 16M --s3-upload-cutoff 16M --multi-thread-cutoff 32M \
             --s3-use-unsigned-payload=true --s3-disable-checksum --ignore-checksum \
             --s3-no-check-bucket --s3-no-head --no-check-dest --use-server-modtime"
        );
        let save = format!("copy checkpoint-1 minio:checkpoints/bench {flags}");
        let restore = format!("copy minio:checkpoints/bench out/checkpoint-1 {flags}");
        Self::new("rclone", Tool::Rclone, save, restore)
    }

    fn aws(part_megabytes: u32, requests: u32) -> Self {
        // The CRT client speaks TLS to an http:// endpoint unless the endpoint is a flag.
        let flags = "--recursive --only-show-errors --endpoint-url $AWS_ENDPOINT_URL";
        let save = format!("s3 cp checkpoint-1 {URI} {flags}");
        let restore = format!("s3 cp {URI} out/checkpoint-1 {flags}");
        Self {
            aws_settings: vec![
                "preferred_transfer_client = classic".to_owned(),
                format!("multipart_chunksize = {part_megabytes}MB"),
                format!("max_concurrent_requests = {requests}"),
            ],
            ..Self::new("aws", Tool::Aws, save, restore)
        }
    }

    /// This client chooses its own number of connections.
    fn aws_crt() -> Self {
        let settings = [
            "preferred_transfer_client = crt",
            "multipart_chunksize = 16MB",
        ];
        Self {
            name: "aws, CRT".to_owned(),
            aws_settings: settings.map(str::to_owned).into(),
            ..Self::aws(16, 10)
        }
    }

    /// restic with its defaults, which include compression.
    pub fn restic() -> Self {
        let save = format!("{RESTIC_REPOSITORY} backup checkpoint-1");
        let restore = format!("{RESTIC_REPOSITORY} restore latest --target out");
        Self {
            init: Some(format!("{RESTIC_REPOSITORY} init")),
            deduplicates: true,
            ..Self::new("restic", Tool::Restic, save, restore)
        }
    }

    /// restic without compression, which costs time and gains almost nothing on floats.
    fn tuned_restic(connections: u32) -> Self {
        let mut restic = Self::restic();
        let connections = format!(" -o s3.connections={connections}");
        restic.save += &format!(" --compression off --no-extra-verify --no-scan{connections}");
        restic.restore += &connections;
        restic
    }

    /// A fresh machine with these settings, which reaches `minio` at `endpoint`.
    pub fn machine(&self, minio: &Minio, endpoint: &str) -> Machine {
        self.machine_on(Medium::Disk, minio, endpoint)
    }

    /// Like [`Self::machine`], with its files on `medium`.
    pub fn machine_on(&self, medium: Medium, minio: &Minio, endpoint: &str) -> Machine {
        let machine = medium.machine().connected_to(&minio.at(endpoint));
        if !self.aws_settings.is_empty() {
            let config = format!("[default]\ns3 =\n  {}\n", self.aws_settings.join("\n  "));
            fs::create_dir(machine.home().join(".aws")).expect("an empty home");
            fs::write(machine.home().join(".aws/config"), config).expect("an empty home");
        }
        machine.with_env("RESTIC_PASSWORD", "benchmark")
    }

    /// The action that saves the folder `name` in place of `checkpoint-1`.
    pub fn save_of(&self, name: &str) -> String {
        self.save.replace("checkpoint-1", name)
    }

    /// The command for `action`, which is one of `init`, `save` and `restore`.
    pub fn command(&self, machine: &Machine, endpoint: &str, action: &str) -> Command {
        let line = action.replace("$AWS_ENDPOINT_URL", endpoint);
        let mut command = machine.command(self.tool.program());
        command.args(shlex::split(&line).expect("closed quotes"));
        if self.tool == Tool::Rclone {
            // rclone fails if this variable is set. It reads SSL_CERT_FILE instead.
            command.env_remove("AWS_CA_BUNDLE");
        }
        command
    }

    /// The commands as a user would type them.
    pub fn script(&self) -> String {
        self.script_for(&["checkpoint-1"])
    }

    /// Like [`Self::script`], with a save for each of these folders.
    pub fn script_for(&self, names: &[&str]) -> String {
        let settings = self.aws_settings.iter();
        let settings =
            settings.map(|pair| format!("configure set s3.{}", pair.replace(" = ", " ")));
        let lines = settings
            .chain(self.init.clone())
            .chain(names.iter().map(|name| self.save_of(name)))
            .chain([self.restore.clone()]);
        lines
            .map(|line| format!("{} {line}\n", self.tool.name()))
            .collect()
    }
}

/// Deletes everything that a tool has stored, and frees its disk space.
pub fn empty_store(minio: &Minio) {
    minio.wipe();
}

/// The size of all objects in the bucket.
pub fn stored_bytes(minio: &Minio) -> u64 {
    let client = Machine::new().connected_to(minio);
    let mut rclone = client.command("rclone");
    let answer = rclone
        .args(["size", "--json", "minio:checkpoints"])
        .succeeds();
    let answer: serde_json::Value = serde_json::from_str(&answer.stdout).expect("JSON");
    answer["bytes"].as_u64().expect("a size")
}
