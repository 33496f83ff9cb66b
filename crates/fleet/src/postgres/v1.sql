-- Every function here can be called again after a lost reply: under the task's row lock, it first
-- reads whether its work is done. Each call is one transaction.

CREATE TABLE basis_tasks.tasks (
    id text COLLATE "C" PRIMARY KEY,
    name text UNIQUE,
    birth bigint NOT NULL,           -- random: a key can give a new task the id of a removed one
    env bytea NOT NULL,
    last_seq bigint NOT NULL,
    storage_block text,

    -- The epoch: the latest activity and attempt to have claimed the task, and where.
    round bigint NOT NULL DEFAULT 0,
    attempt bigint NOT NULL DEFAULT 0,
    host text,
    -- Who may write. It is also the key of an advisory lock, which shows that the owner lives.
    owner bigint,
    owner_is_agent boolean NOT NULL DEFAULT false,

    queue text NOT NULL,
    stays boolean NOT NULL,          -- with its home, which is the first worker if none is given
    home text,
    repo text,
    files text,                      -- the last snapshot that was pushed to repo
    files_host text,                 -- whose worktree is the true one

    -- Whatever may give the task work counts a wake, in the same transaction.
    wakes bigint NOT NULL DEFAULT 1,
    woken bigint NOT NULL DEFAULT 0,
    owed_since timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON basis_tasks.tasks (owed_since) WHERE wakes > woken;

CREATE TABLE basis_tasks.records (
    task text COLLATE "C" REFERENCES basis_tasks.tasks ON DELETE CASCADE,
    seq bigint,
    line text NOT NULL,              -- as in log.jsonl
    receipt text,
    takes text,                      -- the message id that it takes, and the digest of that text
    digest text,
    round bigint,                    -- the epoch of the agent that wrote it
    attempt bigint,
    PRIMARY KEY (task, seq)
);
CREATE INDEX ON basis_tasks.records (task, receipt) WHERE receipt IS NOT NULL;
CREATE INDEX ON basis_tasks.records (task, takes) WHERE takes IS NOT NULL;

CREATE TABLE basis_tasks.mail (
    task text COLLATE "C" REFERENCES basis_tasks.tasks ON DELETE CASCADE,
    place bigint GENERATED ALWAYS AS IDENTITY,
    receipt text NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (task, place),
    UNIQUE (task, receipt)
);

CREATE TABLE basis_tasks.replies (
    task text COLLATE "C" REFERENCES basis_tasks.tasks ON DELETE CASCADE,
    place bigint GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (task, place),
    UNIQUE (task, name)
);

-- Tells workers which local folders may go.
CREATE TABLE basis_tasks.removed (
    id text COLLATE "C" PRIMARY KEY,
    had_repo boolean NOT NULL,
    time timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON basis_tasks.removed (time);

CREATE FUNCTION basis_tasks.lives(token bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT token IS NOT NULL AND EXISTS (
        SELECT FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = token
    )
$$;

-- Null if the task is made, and otherwise the id of the task that is in the way.
CREATE FUNCTION basis_tasks.make(
    _id text, _name text, _birth bigint, _env bytea, _lines text[], _takes text[], _digests text[],
    _queue text, _stays boolean, _home text, _repo text
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE other basis_tasks.tasks;
BEGIN
    LOOP
        INSERT INTO basis_tasks.tasks (id, name, birth, env, last_seq, queue, stays, home, repo)
        VALUES (_id, _name, _birth, _env, cardinality(_lines), _queue, _stays, _home, _repo)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT * INTO other FROM basis_tasks.tasks WHERE id = _id OR name = _name ORDER BY id <> _id LIMIT 1;
        IF FOUND THEN
            RETURN CASE WHEN other.birth <> _birth THEN other.id END;
        END IF;
    END LOOP;
    INSERT INTO basis_tasks.records (task, line, takes, digest, seq)
    SELECT _id, * FROM unnest(_lines, _takes, _digests) WITH ORDINALITY;
    DELETE FROM basis_tasks.removed WHERE id = _id;
    RETURN NULL;
END $$;

-- Null if there is no such task, 0 if the mail is staged, and otherwise the size of the backlog.
CREATE FUNCTION basis_tasks.post(_id text, _receipt text, _body text, _limit bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE waiting bigint;
BEGIN
    UPDATE basis_tasks.tasks
    SET wakes = wakes + 1, owed_since = CASE WHEN wakes > woken THEN owed_since ELSE now() END
    WHERE id = _id;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM basis_tasks.mail WHERE task = _id AND receipt = _receipt)
        OR EXISTS (SELECT FROM basis_tasks.records WHERE task = _id AND receipt = _receipt) THEN
        RETURN 0;
    END IF;
    SELECT count(*) INTO waiting FROM basis_tasks.mail WHERE task = _id;
    IF waiting >= _limit THEN
        RETURN waiting;
    END IF;
    INSERT INTO basis_tasks.mail (task, receipt, body) VALUES (_id, _receipt, _body);
    RETURN 0;
END $$;

-- Null if the token is not the owner's. Otherwise the number of the last record.
CREATE FUNCTION basis_tasks.append(
    _id text, _token bigint, _round bigint, _attempt bigint,
    _seq bigint, _line text, _receipt text, _takes text, _digest text, _files text
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE last bigint;
BEGIN
    SELECT last_seq INTO last FROM basis_tasks.tasks WHERE id = _id AND owner = _token FOR NO KEY UPDATE;
    IF last IS DISTINCT FROM _seq - 1 THEN
        RETURN last;
    END IF;
    INSERT INTO basis_tasks.records VALUES (_id, _seq, _line, _receipt, _takes, _digest, _round, _attempt);
    UPDATE basis_tasks.tasks
    SET last_seq = _seq,
        files = coalesce(_files, files),
        files_host = CASE WHEN _files IS NULL THEN files_host ELSE host END,
        wakes = wakes + (NOT owner_is_agent)::int,
        owed_since = CASE WHEN owner_is_agent OR wakes > woken THEN owed_since ELSE now() END
    WHERE id = _id;
    RETURN _seq;
END $$;
