-- Times are microseconds since 1970. `pipeline` is the notices topic, so that pipelines can share a database.
-- {id} and {bytes} stand for the two types that SQLite and PostgreSQL spell differently.

-- One row per notice. The counts add up to `received` once `waiting` is 0.
CREATE TABLE transload_files (
    seq {id},
    pipeline TEXT NOT NULL,
    file_id TEXT NOT NULL,
    destination TEXT NOT NULL,
    namespace TEXT NOT NULL,
    notice_partition BIGINT NOT NULL,
    notice_offset BIGINT NOT NULL,
    notice {bytes} NOT NULL,
    notice_size BIGINT NOT NULL,
    times_read BIGINT NOT NULL,
    oldest_record_at BIGINT NOT NULL,
    received BIGINT NOT NULL,
    filtered BIGINT NOT NULL,
    loaded BIGINT NOT NULL,
    duplicate BIGINT NOT NULL,
    rejected BIGINT NOT NULL,
    waiting BIGINT NOT NULL,
    UNIQUE (pipeline, file_id)
);
CREATE INDEX transload_files_waiting ON transload_files (pipeline, destination, namespace, seq) WHERE waiting > 0;

-- How far the notices topic has been copied.
CREATE TABLE transload_offsets (
    pipeline TEXT NOT NULL,
    notice_partition BIGINT NOT NULL,
    next_offset BIGINT NOT NULL,
    PRIMARY KEY (pipeline, notice_partition)
);

-- Keyed by a warehouse's address and a namespace, whatever the pipeline or destination.
CREATE TABLE transload_leases (
    namespace_key TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- What the schedule and the backoff go by.
CREATE TABLE transload_namespaces (
    pipeline TEXT NOT NULL,
    destination TEXT NOT NULL,
    namespace TEXT NOT NULL,
    started_at BIGINT,
    failure TEXT,
    PRIMARY KEY (pipeline, destination, namespace)
);

-- One row per attempt, and one for each of its tables.
CREATE TABLE transload_uploads (
    upload_id TEXT PRIMARY KEY,
    pipeline TEXT NOT NULL,
    destination TEXT NOT NULL,
    namespace TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    state TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    finished_at BIGINT,
    error TEXT
);
CREATE INDEX transload_uploads_running ON transload_uploads (pipeline, destination, namespace) WHERE state = 'running';

CREATE TABLE transload_upload_tables (
    upload_id TEXT NOT NULL,
    table_name TEXT NOT NULL,
    row_count BIGINT NOT NULL,
    discards BIGINT NOT NULL,
    duration BIGINT NOT NULL,
    error TEXT,
    PRIMARY KEY (upload_id, table_name)
);
