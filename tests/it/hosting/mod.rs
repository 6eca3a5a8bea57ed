//! What hosted services do differently, imitated in front of real servers, and an application's first run.

mod dragonfly;
mod front_end;
mod init;
mod secrets;
mod serverless;
mod sharded;

use self::front_end::{FrontEnd, refusal};
use crate::support::*;

/// Writes a row and waits until the library has it from the cache.
async fn change_is_served(rig: &Rig<impl Store>, id: u32) {
    let value = fastrand::u64(..).to_string();
    rig.pg
        .sql(&format!("insert into t values ({id}, '{value}') on conflict (id) do update set v = excluded.v"))
        .await;
    rig.reader(&["t"]).until_hit(json!({"id": id, "v": value})).await;
}
