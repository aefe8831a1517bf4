"""Direct SQL access to a relay's ledger, for state that no interface exposes."""

import contextlib
import sqlite3

from .servers.postgresql import run_sql


def query_sqlite(data_dir, statement):
    with contextlib.closing(sqlite3.connect(data_dir / "ledger.db")) as ledger, ledger:
        row = ledger.execute(statement).fetchone()
        return row and row[0]


def overwrite_page(path, number, make_content=bytes):
    """Replaces a page of a SQLite file with `make_content(page_size)`, by default zeros."""
    with open(path, "r+b") as file:
        page_size = int.from_bytes(file.read(18)[16:], "big")
        file.seek((number - 1) * page_size)
        file.write(make_content(page_size))


def query_scalar(relay, statement):
    """Runs `statement` on either backend, and returns its single value, or None."""
    if url := relay.settings.get("ledger"):
        rows = run_sql(url, statement)
        return int(rows[0]) if rows and rows[0] else None
    return query_sqlite(relay.data_dir, statement)


def count_rows(relay, *tables):
    return {table: query_scalar(relay, f"SELECT count(*) FROM {table}") for table in tables}


def advance_ledger_clock(relay, days):
    """Advances the ledger's clock by `days`. The relay must be stopped."""
    query_scalar(relay, f"UPDATE head SET clock = clock + {days * 86_400_000}")


def list_body_files(relay):
    return sorted(path.name for path in (relay.data_dir / "bodies").iterdir())
