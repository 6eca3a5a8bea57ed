//! `walcache init`

use std::fs::File;
use std::io::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::say;
use crate::admin;
use crate::config::{DEFAULT_NAME, DEFAULT_PROXY, Draft};
use crate::error::{Error, Kind, Result};
use crate::init::proposal::propose;
use crate::init::render::render;
use crate::init::statistics::Statistics;
use crate::postgres::catalog::{Catalog, no_such_table};
use crate::postgres::session::Session;
use crate::protocol::name::TableName;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Show the proposal, and write no file
    #[arg(long)]
    print: bool,
}

pub(super) async fn run(draft: Draft, arguments: Arguments) -> Result<()> {
    let shown = draft.path.display();
    if !arguments.print && draft.path.exists() {
        return Err(Error::usage(format!(
            "{shown} exists, and init overwrites no file: compare it with `walcache init --print`, or name another with --config"
        )));
    }
    let session = admin::connect(&draft.postgres).await?;
    let statistics = only_named(&session, Statistics::read(&session).await?, &draft.tables).await?;
    let names: Vec<_> = statistics.iter().map(|statistics| statistics.table.clone()).collect();
    let proposal =
        propose(&Catalog::read(&session, &names, None).await?, &statistics, !draft.tables.is_empty());
    if proposal.tables.is_empty() {
        let reasons: String = proposal.left_out.iter().map(|reason| format!("\n{reason}")).collect();
        return Err(Error::usage(format!(
            "{} has no table to propose: run the application's migrations first, or name one with --table{reasons}",
            draft.postgres
        )));
    }
    let text = render(&proposal, Some(draft.name.as_str()).filter(|name| *name != DEFAULT_NAME));
    if arguments.print {
        return say(text.trim_end());
    }
    File::create_new(&draft.path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        Error::new(Kind::Local, format!("cannot write {shown}: {error}; --print needs no file"))
    })?;
    let (cached, all) = (proposal.tables.len(), proposal.tables.len() + proposal.left_out.len());
    say(format_args!(
        "Wrote {shown}, with {cached} of {all} tables. Look it over, then run `walcache check` and `walcache run --proxy`.\n\
         For cached reads, have your application log in as it does now, at postgres://USER:PASSWORD@{DEFAULT_PROXY}/{}",
        utf8_percent_encode(draft.postgres.database(), IN_A_PATH)
    ))
}

async fn only_named(
    session: &Session,
    mut all: Vec<Statistics>,
    typed: &[String],
) -> Result<Vec<Statistics>> {
    let mut named = Vec::new();
    for text in typed {
        let exists = |name: &TableName| all.iter().any(|statistics| statistics.table == *name);
        match TableName::candidates(text)?.into_iter().find(exists) {
            Some(name) => named.push(name),
            None => return Err(no_such_table(session, text).await),
        }
    }
    all.retain(|statistics| named.is_empty() || named.contains(&statistics.table));
    Ok(all)
}
