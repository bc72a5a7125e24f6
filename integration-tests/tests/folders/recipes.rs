//! The recipes in `examples/templates`, with the real tools against MinIO.

use std::fs;

use ckptsync_conformance::SyncClientSuite;
use integration_tests::{Machine, Minio, tools};

use crate::client::open;

fn recipe(name: &str) -> String {
    fs::read_to_string(tools::in_checkout(&format!(
        "examples/templates/{name}.toml"
    )))
    .unwrap()
}

/// Returns the recipe with its tool started through `env`, in the environment of `machine`. The
/// suite runs in this process, whose own environment is shared with other tests.
fn on_machine(machine: &Machine, tool: &str) -> String {
    let command = machine.command(tool);
    let variables = command
        .get_envs()
        .map(|(name, value)| format!("'{}={}'", name.display(), value.unwrap().display()));
    let variables = variables.collect::<Vec<_>>().join(" ");
    let through_env = |text: String, before| {
        text.replace(
            &format!("{before}{tool} "),
            &format!("{before}env -i {variables} {tool} "),
        )
    };
    ["= \"", "&& ", "|| "]
        .into_iter()
        .fold(recipe(tool), through_env)
}

async fn passes_the_suite(tool: &str) {
    let minio = Minio::start();
    let machine = Machine::new().connected_to(&minio);
    let uri = minio.uri("run").replacen("s3", tool, 1);
    let client = open(&on_machine(&machine, tool), &uri).await.unwrap();
    SyncClientSuite::new(client).run().await;
    assert!(
        minio
            .keys("run")
            .iter()
            .any(|key| key.ends_with("inner/file"))
    );
}

#[tokio::test]
async fn the_aws_recipe_passes_the_suite() {
    passes_the_suite("aws").await;
}

#[tokio::test]
async fn the_rclone_recipe_passes_the_suite() {
    passes_the_suite("rclone").await;
}
