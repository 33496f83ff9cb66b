//! The schema's versions. A release only ever adds to the list.

use tokio_postgres::{Client, error::SqlState};

use super::connection::Failure;

const MIGRATIONS: [&str; 1] = [include_str!("v1.sql")];
/// The key of the advisory lock under which one process migrates while the others wait.
const MIGRATING: i64 = -0x0062_6173_6973;

/// Brings the schema up to date. Where it is, this takes one query and no right to change it.
pub async fn migrate(client: &mut Client) -> Result<(), Failure> {
    const VERSION: &str = "SELECT coalesce(max(version), 0) FROM basis_tasks.migrations";
    let found: i32 = match client.query_one(VERSION, &[]).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => 0,
        row => row?.get(0),
    };
    if missing(found)?.is_empty() {
        return Ok(());
    }
    let transaction = client.transaction().await?;
    transaction
        .batch_execute(&format!(
            "SELECT pg_advisory_xact_lock({MIGRATING});
             CREATE SCHEMA IF NOT EXISTS basis_tasks;
             CREATE TABLE IF NOT EXISTS basis_tasks.migrations (
                 version integer PRIMARY KEY, time timestamptz NOT NULL DEFAULT now())"
        ))
        .await?;
    let found: i32 = transaction.query_one(VERSION, &[]).await?.get(0);
    for (version, script) in (found + 1..).zip(missing(found)?) {
        transaction.batch_execute(script).await?;
        transaction.execute("INSERT INTO basis_tasks.migrations VALUES ($1)", &[&version]).await?;
    }
    Ok(transaction.commit().await?)
}

fn missing(found: i32) -> Result<&'static [&'static str], Failure> {
    MIGRATIONS.get(found.unsigned_abs() as usize..).ok_or_else(|| {
        let known = MIGRATIONS.len();
        Failure::Lasting(format!(
            "its schema has version {found}, and this release knows {known}; use a newer release"
        ))
    })
}
