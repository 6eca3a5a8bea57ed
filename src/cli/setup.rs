//! `walcache setup`

use super::say;
use crate::admin::preflight::Preflight;
use crate::admin::{self, grants, migrations, setup};
use crate::config::Config;
use crate::error::Result;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Change nothing, and print SQL that an administrator can run any number of times
    #[arg(long)]
    print: bool,
    /// Also let this role, which an application reads as, select from the tables; may be repeated
    #[arg(long = "reader", value_name = "ROLE")]
    readers: Vec<String>,
}

pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<()> {
    let session = admin::connect(&config.postgres).await?;
    let preflight = Preflight::take(&session, config).await?.accept()?;
    if arguments.print {
        return say(setup::script(&preflight, config, &arguments.readers).trim_end());
    }
    setup::apply(&session, &preflight, config, setup::By::Command).await?;
    admin::repair::repair_publication(&admin::store::Store { session: &session, schema: &config.schema })
        .await?;
    for role in &arguments.readers {
        session.execute(&grants::for_reader(&preflight, role)).await?;
    }
    if migrations::version(&session, &config.schema).await? < migrations::LATEST {
        say(format_args!(
            "-- The schema's owner has yet to run this:\nBEGIN;\n{}COMMIT;",
            migrations::script(&config.schema, preflight.schema_version)
        ))?;
    }
    say("Set up. `walcache run` creates the slot and starts streaming.")
}
