//! One server program, in a container or as a child process.

use std::collections::HashMap;
use std::process::Command;
use std::thread;

use testcontainers::bollard::models::PortBinding;
use testcontainers::core::IntoContainerPort;
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

use crate::cleanup::CleanupGuard;
use crate::wait::eventually;
use crate::{Job, Run};

/// Returns a new random key or password.
pub(crate) fn new_secret() -> String {
    std::iter::repeat_with(fastrand::alphanumeric)
        .take(20)
        .collect()
}

/// A server that can be killed and started again, with the same port and data.
pub(crate) enum Server {
    Process { command: Box<Command>, job: Job },
    Container(RunningContainer),
}

impl Server {
    pub(crate) fn process(mut command: Command) -> Self {
        eprintln!(
            "started {} as a child process",
            command.get_program().display()
        );
        let job = command.start();
        Self::Process {
            command: Box::new(command),
            job,
        }
    }

    /// The program in `image` must listen on `port`, which is published on loopback.
    pub(crate) fn container(image: &str, args: &[&str], env: &[(&str, &str)], port: u16) -> Self {
        let (repository, tag) = image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((image, "latest"));
        let name = format!("ckptsync-test-{}", new_secret());
        let cleanup = CleanupGuard::new(r#"docker rm --force --volumes "$1""#, &name);
        let request = GenericImage::new(repository, tag)
            .with_container_name(name)
            .with_cmd(args.iter().copied())
            .with_mapped_port(port, port.tcp())
            // By default, testcontainers would publish the port on every interface.
            .with_host_config_modifier(move |config| {
                let loopback = PortBinding {
                    host_ip: Some("127.0.0.1".to_owned()),
                    host_port: Some(port.to_string()),
                };
                let bindings = [(format!("{port}/tcp"), Some(vec![loopback]))];
                config.port_bindings = Some(HashMap::from(bindings));
            });
        let request = env.iter().fold(request, |request, (name, value)| {
            request.with_env_var(*name, *value)
        });
        let container = outside_runtime(|| request.start()).unwrap_or_else(|error| {
            panic!("cannot start {image}: {error}; run scripts/test, which prepares the images")
        });
        eprintln!("started {image} in a container");
        Self::Container(RunningContainer {
            container: Some(Box::new(container)),
            _cleanup: cleanup,
        })
    }

    /// Panics with the server's log if it does not become ready.
    pub(crate) fn wait_until_ready(&self, mut is_ready: impl FnMut() -> bool) {
        match self {
            Self::Process { job, .. } => job.wait_until("the server is ready", |_| is_ready()),
            Self::Container(running) => {
                if !eventually(is_ready) {
                    let log = outside_runtime(|| running.get().stderr_to_vec()).unwrap_or_default();
                    panic!(
                        "the server did not become ready:\n{}",
                        String::from_utf8_lossy(&log)
                    );
                }
            }
        }
    }

    pub(crate) fn kill(&mut self) {
        match self {
            Self::Process { job, .. } => drop(job.kill()),
            Self::Container(running) => {
                outside_runtime(|| running.get().stop_with_timeout(Some(0))).expect("it stops");
            }
        }
    }

    pub(crate) fn start_again(&mut self) {
        match self {
            Self::Process { command, job } => *job = command.start(),
            Self::Container(running) => {
                outside_runtime(|| running.get().start()).expect("it starts again");
            }
        }
    }
}

pub(crate) struct RunningContainer {
    container: Option<Box<Container<GenericImage>>>,
    _cleanup: CleanupGuard,
}

impl RunningContainer {
    fn get(&self) -> &Container<GenericImage> {
        self.container
            .as_ref()
            .expect("the container is present until drop")
    }
}

impl Drop for RunningContainer {
    fn drop(&mut self) {
        let container = self.container.take();
        outside_runtime(|| drop(container));
    }
}

/// testcontainers blocks on a runtime of its own, which tokio forbids on an async test's thread.
fn outside_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).expect("testcontainers does not panic")
}
