//! Runs the tests in `python/tests` with pytest, each file with its own MinIO.

use std::collections::BTreeSet;
use std::fs;

use integration_tests::{Machine, Minio, Run, tools};

fn pytest(file: &str) {
    let minio = Minio::start();
    minio.create_bucket("bucket");
    let machine = Machine::new().connected_to(&minio).with_python_package();
    let mut pytest = machine.command(tools::framework_program("python"));
    pytest.args(["-B", "-m", "pytest", "-p", "no:cacheprovider"]);
    pytest.arg(tools::in_checkout(&format!("python/tests/{file}.py")));
    pytest.env(
        "PYTEST_ADDOPTS",
        std::env::var_os("PYTEST_ADDOPTS").unwrap_or_default(),
    );
    pytest.env("CKPTSYNC_BIN", tools::ckptsync());
    pytest.env("OMP_NUM_THREADS", "1").succeeds();
}

macro_rules! files {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            pytest(stringify!($name));
        })*

        #[test]
        fn every_file_is_run() {
            let entries = fs::read_dir(tools::in_checkout("python/tests")).unwrap();
            let names = entries.map(|it| it.unwrap().file_name().into_string().unwrap());
            let found = BTreeSet::from_iter(names.filter(|it| it.starts_with("test_")));
            assert_eq!(found, [$(concat!(stringify!($name), ".py").to_owned()),*].into());
        }
    };
}

files!(
    test_adapters,
    test_processes,
    test_reading,
    test_under_run,
    test_writing
);
