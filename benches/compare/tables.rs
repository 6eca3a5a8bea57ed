//! The narrow table that most measures use: about 200 bytes of JSON a row.

use crate::Result;
use crate::rig::Rig;

pub const NARROW: &str = "narrow";
pub const COLUMNS: &str = "id bigint PRIMARY KEY, revision int, email text, active boolean, note text";
/// Row number `n`.
pub const ROW: &str = "n, 1, 'customer' || n || '@example.com', n % 2 = 0, rpad('', 112, md5(n::text))";

pub fn only_narrow() -> Vec<String> {
    vec![NARROW.to_owned()]
}

pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{NARROW}{number}")).collect()
}

pub async fn create(rig: &Rig, names: &[String], columns: &str) -> Result {
    // One transaction has too few locks for them all.
    for names in names.chunks(500) {
        rig.sql(&names.iter().map(|name| format!("CREATE TABLE {name} ({columns});")).collect::<String>())
            .await?;
    }
    Ok(())
}

/// Rows 1 to `rows`, in one statement.
pub fn insert(table: &str, row: &str, rows: u32) -> String {
    format!("INSERT INTO {table} SELECT {row} FROM generate_series(1, {rows}) n")
}

/// New servers, with the narrow table holding rows 1 to `rows`.
pub async fn narrow_rig(rows: u32) -> Result<Rig> {
    let rig = Rig::new().await?;
    create(&rig, &only_narrow(), COLUMNS).await?;
    rig.sql(&insert(NARROW, ROW, rows)).await?;
    rig.sql("VACUUM ANALYZE").await?;
    Ok(rig)
}
