//! What needs no lock.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use basis_tasks_core::{Digest, Mail, MessageId, Receipt, Record, State, TaskId};
use basis_tasks_runtime::internal;
use basis_tasks_store::{
    Accepted, Audience, Env, Error, Journal, MAX_BACKLOG, Paths, Position, RemoteScheduler, Result, Store,
    Subscription, Visit, Waiting, expect_first_records, parts,
};

use super::{PgStore, log_name, no_task, random, subscriptions::channel};
use crate::portable;

/// The records of one query, which bounds the memory that a read takes.
const PAGE: i64 = 256;

impl Store for PgStore {
    fn create(&self, id: &TaskId, name: Option<&str>, records: &[Record], env: &Env) -> Result<()> {
        expect_first_records(records)?;
        let lines = records.iter().map(|record| self.encode(record)).collect::<Result<Vec<_>>>()?;
        let (takes, digests): (Vec<_>, Vec<_>) =
            records.iter().map(|record| taken_by(record).unzip()).unzip();
        let place = self.place_for(records)?;
        let row = self.about(
            id,
            "SELECT basis_tasks.make($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            &[
                &id.as_str(),
                &name,
                &random(),
                &self.env_bytes(env),
                &lines,
                &takes,
                &digests,
                &place.queue,
                &place.stays,
                &place.home,
                &place.repo,
            ],
        )?;
        match row.get::<_, Option<&str>>(0).and_then(|other| other.parse::<TaskId>().ok()) {
            None => Ok(()),
            Some(other) if other == *id => Err(Error::Exists(other)),
            Some(by) => Err(Error::NameTaken { name: name.unwrap_or_default().to_owned(), by }),
        }
    }

    fn ids(&self) -> Result<Vec<TaskId>> {
        self.select_ids("SELECT id FROM basis_tasks.tasks ORDER BY id", &[])
    }

    fn find(&self, text: &str) -> Result<TaskId> {
        if text.is_empty() || text.contains('\0') {
            return Err(Error::NoSuchTask(text.to_owned()));
        }
        let exact = "SELECT id FROM basis_tasks.tasks WHERE id = $1 OR name = $1 ORDER BY id = $1";
        let by_prefix = "SELECT id FROM basis_tasks.tasks WHERE starts_with(id, lower($1)) ORDER BY id";
        match self.select_ids(exact, &[&text])?.pop() {
            Some(id) => Ok(id),
            None => parts::by_prefix(text, self.select_ids(by_prefix, &[&text])?),
        }
    }

    fn load(&self, id: &TaskId) -> Result<(State, Position)> {
        parts::replay(&log_name(id), None, |from, visit| self.read(id, from, visit))
    }

    fn read(&self, id: &TaskId, from: Position, visit: &mut Visit<'_>) -> Result<Position> {
        let sql = "SELECT page.line, birth FROM basis_tasks.tasks LEFT JOIN LATERAL (
                       SELECT seq, line FROM basis_tasks.records WHERE task = id AND seq > $2 ORDER BY seq LIMIT $3
                   ) page ON true WHERE id = $1 ORDER BY page.seq";
        let mut position = from;
        loop {
            let rows = self.db.query(sql, &[&id.as_str(), &position.seq.cast_signed(), &PAGE])?;
            // A key can give a new task the id of a removed one.
            let incarnation = rows.first().ok_or_else(|| no_task(id))?.get::<_, i64>(1).cast_unsigned();
            if position.seq > 0 && position.offset != incarnation {
                return Err(Error::Rewritten(log_name(id)));
            }
            for line in rows.iter().filter_map(|row| row.get(0)) {
                position = Position { seq: position.seq + 1, offset: incarnation, check: 0 };
                if visit(self.decode(id, position.seq, line)?).is_break() {
                    return Ok(position);
                }
            }
            if rows.len() < PAGE as usize {
                return Ok(position);
            }
        }
    }

    fn lock(&self, id: &TaskId) -> Result<Option<Box<dyn Journal>>> {
        self.take_lock(id)
    }

    fn is_locked(&self, id: &TaskId) -> Result<bool> {
        let sql = "SELECT FROM basis_tasks.tasks WHERE id = $1 AND basis_tasks.lives(owner)";
        Ok(self.db.row(sql, &[&id.as_str()])?.is_some())
    }

    fn post(&self, id: &TaskId, mail: &Mail) -> Result<Receipt> {
        let receipt = Receipt(format!("{:016x}{:016x}", random(), random()));
        self.post_once(id, &receipt, mail).map(|()| receipt)
    }

    fn accept(&self, id: &TaskId) -> Result<Accepted> {
        self.about(id, "SELECT FROM basis_tasks.tasks WHERE id = $1", &[&id.as_str()])?;
        Ok(Accepted::default())
    }

    fn peek(&self, id: &TaskId) -> Result<Vec<Waiting>> {
        let sql = "SELECT receipt, body FROM basis_tasks.tasks LEFT JOIN basis_tasks.mail ON task = id
                   WHERE id = $1 ORDER BY place";
        let rows = self.db.query(sql, &[&id.as_str()])?;
        rows.first().ok_or_else(|| no_task(id))?;
        let waiting = |row: &tokio_postgres::Row| {
            let receipt = Receipt(row.get::<_, Option<_>>(0)?);
            Some(Waiting { receipt: Some(receipt), mail: self.parse_mail(row.get(1)) })
        };
        Ok(rows.iter().filter_map(waiting).collect())
    }

    fn has_mail(&self, id: &TaskId) -> Result<bool> {
        Ok(self.db.row("SELECT FROM basis_tasks.mail WHERE task = $1 LIMIT 1", &[&id.as_str()])?.is_some())
    }

    fn taken(&self, id: &TaskId, message: &MessageId) -> Result<Option<Digest>> {
        let sql = "SELECT digest FROM basis_tasks.records WHERE task = $1 AND takes = $2 ORDER BY seq";
        let row = self.db.row(sql, &[&id.as_str(), &message.as_str()])?;
        Ok(row.and_then(|row| serde_json::from_value(row.get::<_, &str>(0).into()).ok()))
    }

    fn env(&self, id: &TaskId) -> Result<Env> {
        let row = self.about(id, "SELECT env FROM basis_tasks.tasks WHERE id = $1", &[&id.as_str()])?;
        let mut env = self.member.as_ref().map(|member| member.env.clone()).unwrap_or_default();
        let mut words = row.get::<_, &[u8]>(0).split(|byte| *byte == 0).map(OsStr::from_bytes);
        while let Some((name, value)) = words.next().zip(words.next()) {
            env.insert(name.into(), value.into());
        }
        Ok(env)
    }

    fn set_env(&self, id: &TaskId, env: &Env) -> Result<()> {
        let sql = "UPDATE basis_tasks.tasks SET env = $2 WHERE id = $1 RETURNING 1";
        self.about(id, sql, &[&id.as_str(), &self.env_bytes(env)]).map(drop)
    }

    fn mark_storage_block(&self, id: &TaskId, cause: &str) -> Result<()> {
        // An agent that has lost its task has no say in it.
        let sql = "UPDATE basis_tasks.tasks
                   SET storage_block = CASE WHEN $3::bigint IS NULL OR owner = $3 THEN $2 ELSE storage_block END
                   WHERE id = $1 RETURNING 1";
        let token = self.agent_of(id).map(|agent| agent.token);
        self.about(id, sql, &[&id.as_str(), &cause.replace('\0', ""), &token])?;
        self.notify(id, Audience::Viewers);
        Ok(())
    }

    fn storage_block(&self, id: &TaskId) -> Result<Option<String>> {
        let row =
            self.db.row("SELECT storage_block FROM basis_tasks.tasks WHERE id = $1", &[&id.as_str()])?;
        Ok(row.and_then(|row| row.get(0)))
    }

    fn clear_storage_block(&self, id: &TaskId) -> Result<()> {
        let sql = "UPDATE basis_tasks.tasks SET storage_block = NULL, wakes = wakes + 1
                   WHERE id = $1 AND storage_block IS NOT NULL RETURNING 1";
        if self.db.row(sql, &[&id.as_str()])?.is_some() {
            self.notify(id, Audience::Viewers);
        }
        Ok(())
    }

    fn remove(&self, id: &TaskId, _journal: Box<dyn Journal>) -> Result<()> {
        let sql = "WITH gone AS (DELETE FROM basis_tasks.tasks WHERE id = $1 RETURNING id, repo IS NOT NULL),
                        old AS (DELETE FROM basis_tasks.removed WHERE time < now() - interval '30 days')
                   INSERT INTO basis_tasks.removed SELECT * FROM gone ON CONFLICT DO NOTHING";
        self.db.query(sql, &[&id.as_str()])?;
        self.notify(id, Audience::Holder);
        self.notify(id, Audience::Viewers);
        Ok(())
    }

    fn paths(&self, id: &TaskId) -> Paths {
        internal::local_files(&self.data_dir).paths(id)
    }

    fn listen(&self, id: &TaskId, audience: Audience) -> Result<Subscription> {
        let (subscription, notifier) =
            Subscription::pair().map_err(|cause| Error::Backend(format!("cannot listen: {cause}")))?;
        let channel = channel(id, audience);
        self.db.subscriptions.add(&channel, notifier);
        self.db.listen(&channel).map(|()| subscription)
    }

    fn notify(&self, id: &TaskId, audience: Audience) {
        let channel = channel(id, audience);
        self.db.subscriptions.notify(&channel);
        self.db.hint("SELECT pg_notify($1, $2)", &[&channel, &self.db.subscriptions.name]);
    }

    fn remote_scheduler(&self) -> Option<&dyn RemoteScheduler> {
        self.member.as_ref().map(|_| self as _)
    }
}

impl PgStore {
    /// Stages the mail, unless the task has had mail with this receipt.
    pub(crate) fn post_once(&self, id: &TaskId, receipt: &Receipt, mail: &Mail) -> Result<()> {
        let body = serde_json::to_string(&portable::mail_for_any_host(mail, &self.data_dir))
            .map_err(|cause| Error::Backend(format!("the mail cannot be written: {cause}")))?;
        let limit = if matches!(mail, Mail::Control(_)) { i64::MAX } else { MAX_BACKLOG as i64 };
        let sql = "SELECT basis_tasks.post($1, $2, $3, $4)";
        let row = self.about(id, sql, &[&id.as_str(), &receipt.as_str(), &body, &limit])?;
        match row.get::<_, Option<i64>>(0).ok_or_else(|| no_task(id))? {
            0 => self.notify(id, Audience::Holder),
            waiting => return Err(Error::Backlog { task: id.clone(), waiting: waiting as usize }),
        }
        Ok(())
    }

    /// What the log made of the mail with this receipt, once it has it.
    pub(crate) fn record_of(&self, id: &TaskId, receipt: &Receipt) -> Result<Option<Record>> {
        let sql = "SELECT seq, line FROM basis_tasks.records WHERE task = $1 AND receipt = $2";
        let row = self.db.row(sql, &[&id.as_str(), &receipt.as_str()])?;
        row.map(|row| self.decode(id, row.get::<_, i64>(0).cast_unsigned(), row.get(1))).transpose()
    }

    pub(super) fn parse_mail(&self, body: &str) -> Mail {
        let mut mail = serde_json::from_str(body).unwrap_or_else(|error| Mail::Rejected {
            id: MessageId::from_stem("unreadable"),
            reason: format!("it was damaged, or sent by a newer release: {error}"),
        });
        portable::mail_for_this_host(&mut mail, &self.data_dir);
        mail
    }

    pub(super) fn select_ids(
        &self,
        sql: &'static str,
        params: super::connection::Params,
    ) -> Result<Vec<TaskId>> {
        Ok(self.db.query(sql, params)?.iter().filter_map(|row| row.get::<_, &str>(0).parse().ok()).collect())
    }

    /// Names and values in turn, each ended by a zero byte. A fleet's member keeps its own to itself.
    fn env_bytes(&self, env: &Env) -> Vec<u8> {
        let kept = env.iter().filter(|(name, _)| self.member.is_none() || portable::travels(name));
        kept.flat_map(|(name, value)| [name.as_bytes(), b"\0", value.as_bytes(), b"\0"])
            .flatten()
            .copied()
            .collect()
    }
}

/// The message id that the record takes, and the digest of its text.
pub(super) fn taken_by(record: &Record) -> Option<(String, String)> {
    record.event.takes_id().map(|(id, digest)| (id.to_string(), digest.as_str().to_owned()))
}
