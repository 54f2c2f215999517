"""The tables of `mind.db`. An event is one INSERT, and triggers keep all else in step with it."""

from typing import Final

from meshd_nodes.mind.log.words import spaced
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.files import Disk, Files

_SIZE: Final = " + ".join(
    f"ifnull(length({each}), 0)" for each in ("record", "head", "private", "words", "whole")
)
_MEASURE: Final = f"""UPDATE conversations SET (size, measured) = (
    SELECT size + ifnull(sum({_SIZE}), 0), ifnull(max(seq), measured)
    FROM events WHERE conversation = id AND seq > measured
)"""
MIGRATIONS: Final = [
    """
    CREATE TABLE conversations (
        id TEXT PRIMARY KEY,
        is_root INTEGER NOT NULL,
        updated REAL NOT NULL,
        busy INTEGER NOT NULL,   -- a restart has something to do here
        draft BLOB               -- the reply that is being streamed, as of a second ago
    );
    CREATE INDEX by_update ON conversations (is_root, updated);
    CREATE INDEX busy ON conversations (busy) WHERE busy;
    CREATE TABLE events (
        number INTEGER PRIMARY KEY,
        conversation TEXT NOT NULL,
        seq INTEGER NOT NULL,
        type TEXT NOT NULL,
        message TEXT NOT NULL,
        at REAL NOT NULL,
        is_root INTEGER NOT NULL,
        busy INTEGER NOT NULL,
        record BLOB NOT NULL,    -- as it is sent to Faces
        head BLOB,               -- now and then, so that nothing reads a log from its start
        private BLOB,            -- for the model only
        words TEXT,
        whole BLOB,              -- all of what the model was shown a part of
        UNIQUE (conversation, seq)
    );
    CREATE UNIQUE INDEX inputs ON events (message) WHERE type = 'input';
    CREATE INDEX results ON events (message) WHERE type = 'result';
    CREATE INDEX heads ON events (conversation, seq) WHERE head IS NOT NULL;
    CREATE INDEX compactions ON events (conversation, seq) WHERE type = 'compacted';
    CREATE VIRTUAL TABLE said USING fts5 (
        words, content = events, content_rowid = number, tokenize = 'porter unicode61'
    );
    CREATE VIRTUAL TABLE notes USING fts5 (title, text, tokenize = 'porter unicode61');
    CREATE TRIGGER find AFTER INSERT ON events WHEN new.words IS NOT NULL BEGIN
        INSERT INTO said (rowid, words) VALUES (new.number, new.words);
    END;
    CREATE TRIGGER undraft AFTER INSERT ON events WHEN new.type IN ('reply', 'retry') BEGIN
        UPDATE conversations SET draft = NULL WHERE id = new.conversation AND draft IS NOT NULL;
    END
    """,
    "CREATE INDEX briefs ON events (number) WHERE type = 'brief' AND is_root",
    "CREATE TABLE definitions (kind TEXT, name TEXT, record BLOB, PRIMARY KEY (kind, name))",
    "CREATE TABLE last (one INTEGER PRIMARY KEY CHECK (one = 1), conversation TEXT NOT NULL)",
    # 0.1.0 made this trigger with no conflict target, which SQLite before 3.35 cannot read.
    """
    DROP TRIGGER IF EXISTS list;
    CREATE TRIGGER list AFTER INSERT ON events WHEN new.head IS NOT NULL BEGIN
        INSERT INTO conversations VALUES (new.conversation, new.is_root, new.at, new.busy, NULL)
        ON CONFLICT (id) DO UPDATE SET updated = new.at, busy = new.busy;
    END
    """,
    """
    CREATE TABLE images (
        conversation TEXT NOT NULL,
        id TEXT NOT NULL,
        type TEXT NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (conversation, id)
    )
    """,
    """
    CREATE TABLE deleting (id TEXT PRIMARY KEY, who TEXT NOT NULL);  -- yet to be erased
    CREATE TABLE deleted (id TEXT PRIMARY KEY) WITHOUT ROWID  -- with hashes of their inputs' ids
    """,
    """
    CREATE TABLE recordings (
        conversation TEXT NOT NULL,
        id TEXT NOT NULL,
        aside INTEGER NOT NULL DEFAULT 0,  -- the server has refused it
        data BLOB NOT NULL,
        PRIMARY KEY (conversation, id)
    );
    CREATE TRIGGER unrecord AFTER INSERT ON events WHEN new.type = 'transcribed' BEGIN
        DELETE FROM recordings WHERE conversation = new.conversation AND id = new.message;
    END;
    CREATE INDEX summaries ON events (conversation, seq) WHERE type = 'summarised'
    """,
    f"""
    CREATE INDEX spoken ON events (number, conversation) WHERE words IS NOT NULL;
    CREATE TEMP TABLE unspaced AS
        SELECT number FROM events WHERE words IS NOT NULL AND words != spaced(ifnull(words, ''));
    INSERT INTO said (said, rowid, words)
        SELECT 'delete', number, words FROM events WHERE number IN unspaced;
    UPDATE events SET words = spaced(words) WHERE number IN unspaced;
    INSERT INTO said (rowid, words) SELECT number, words FROM events WHERE number IN unspaced;
    DROP TABLE unspaced;

    -- The bytes of its events up to the number `measured`, which is its last checkpoint.
    ALTER TABLE conversations ADD size INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE conversations ADD measured INTEGER NOT NULL DEFAULT 0;
    {_MEASURE};
    DROP TRIGGER list;
    CREATE TRIGGER list AFTER INSERT ON events WHEN new.head IS NOT NULL BEGIN
        INSERT INTO conversations (id, is_root, updated, busy)
        VALUES (new.conversation, new.is_root, new.at, new.busy)
        ON CONFLICT (id) DO UPDATE SET updated = new.at, busy = new.busy;
        {_MEASURE} WHERE id = new.conversation;
    END
    """,
    """
    CREATE TRIGGER unsay BEFORE INSERT ON events WHEN new.type = 'corrected' BEGIN
        INSERT INTO said (said, rowid, words) SELECT 'delete', number, words FROM events
        WHERE conversation = new.conversation AND message = new.message AND words IS NOT NULL;
        UPDATE events SET words = NULL
        WHERE conversation = new.conversation AND message = new.message AND words IS NOT NULL;
    END
    """,
]
KEPT: Final = "NOT IN (SELECT id FROM deleting)"
BUSY: Final = "SELECT id FROM conversations WHERE busy"


def open_database(path: str, disk: Disk = Files) -> Database:
    """Open or create `mind.db`, migrated to today's tables."""
    # An old SQLite cannot even drop the trigger of 0.1.0. Its migration then makes it anew.
    without_trigger = "DELETE FROM sqlite_master WHERE name = 'list' AND sql LIKE '%CONFLICT DO%'"
    return Database(path, MIGRATIONS, disk=disk, if_too_new=without_trigger, functions=[spaced])
