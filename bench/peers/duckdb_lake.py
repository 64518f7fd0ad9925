"""Has DuckDB flatten a file of events, drop their copies, and write one Parquet table.

    python duckdb_lake.py latest|any EVENTS.jsonl TABLE.parquet

Of an event's copies it keeps the one that was received last, or whichever it meets first, which is quicker.
It prints what that took as `main.py` does, with the table's rows and ids.
"""

import json
import resource
import sys
import time

import duckdb

QUERIES = {
    "latest": "SELECT {} FROM events QUALIFY row_number() OVER (PARTITION BY messageId ORDER BY receivedAt DESC) = 1",
    "any": "SELECT DISTINCT ON (messageId) {} FROM events",
}


def leaves(path: list[str], of: duckdb.sqltypes.DuckDBPyType) -> list[list[str]]:
    """The paths of the values inside a column."""
    if of.id != "struct":
        return [path]
    return [leaf for name, inner in of.children for leaf in leaves([*path, name], inner)]


def load(connection: duckdb.DuckDBPyConnection, keeps: str, source: str, target: str) -> None:
    events = connection.read_json(source, format="newline_delimited")
    paths = [leaf for name, of in zip(events.columns, events.types, strict=True) for leaf in leaves([name], of)]
    columns = ['"' + '"."'.join(path) + '" AS "' + "_".join(path) + '"' for path in paths]
    events.query("events", QUERIES[keeps].format(", ".join(columns))).write_parquet(target, compression="zstd")


def main() -> None:
    keeps, source, target = sys.argv[1:]
    # The order of the rows is of no use here, and keeping it costs time and memory.
    connection = duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False})
    started = time.monotonic()
    load(connection, keeps, source, target)
    seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF)
    found = connection.read_parquet(target).aggregate("count(*), count(DISTINCT messageId)").fetchall()[0]
    figures = {
        "wall_seconds": seconds,
        "startup_seconds": 0,
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "peak_bytes": used.ru_maxrss * 1024,
        "rows_and_ids": found,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
