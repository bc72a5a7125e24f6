//! `ckptsync backends`

use anyhow::Result;
use ckptsync::Registry;

use crate::exit_status::SUCCESS;
use crate::output;

pub(super) const EXAMPLES: &str = "\
Examples:
  ckptsync backends --config ckptsync.toml";

pub(super) fn execute(registry: &Registry) -> Result<u8> {
    let row = |(scheme, config): (&str, &dyn ckptsync::BackendConfig)| {
        [format!("{scheme}://"), config.description()]
    };
    output::print(output::table(
        &registry.backends().map(row).collect::<Vec<_>>(),
    ))?;
    Ok(SUCCESS)
}
