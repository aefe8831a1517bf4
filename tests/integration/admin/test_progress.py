"""Long commands show a progress line on a terminal, and print nothing extra elsewhere."""

import contextlib
import os
import pathlib
import re
import sqlite3
import time

import pytest

from support import ROOT, build_message, sleep_past_window, wait_until
from support.messages import make_random_filler
from support.review import Terminal, start_command
from support.tables import advance_ledger_clock, query_sqlite

INITIAL_DELAY_MS = 250
CLEAR_LINE = b"\r\x1b[K"
FORMAT_1_LEDGER = ROOT / "tests/fixtures/ledger_formats/format-1/data/ledger.db"


def has_open_file(pid, path):
    """Also checks the children of `pid`, since `backup` reads the ledger in one."""
    directory = pathlib.Path(f"/proc/{pid}")
    with contextlib.suppress(FileNotFoundError):
        children = (directory / f"task/{pid}/children").read_text().split()
        return (any(os.readlink(link) == str(path) for link in (directory / "fd").iterdir())
                or any(has_open_file(child, path) for child in children))


def run_delayed(relay, database, *arguments):
    """Runs a command on a terminal, and keeps `database` locked until the initial delay is over.
    Returns the labels of its progress lines."""
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        terminal = Terminal(relay, *arguments)
        wait_until(lambda: has_open_file(terminal.process.pid, database), "the command to start")
        sleep_past_window(INITIAL_DELAY_MS)
    assert terminal.read_until_exit() == 0, terminal.screen
    return parse_labels(terminal.screen)


def parse_labels(screen):
    """Asserts that each progress line is replaced or cleared, and returns the set of labels."""
    lines = re.findall(rb"\r([A-Z][\w ]+): [\d,]+(?: of [\d,]+ \(\d+%\))?\x1b\[K(?=(.?))", screen)
    assert all(next_byte == b"\r" for _, next_byte in lines), screen
    assert not lines or screen.rindex(CLEAR_LINE) > screen.rindex(lines[-1][0] + b": ")
    return {label.decode() for label, _ in lines}


@pytest.fixture
def stopped_relay(make_relay):
    """A stopped relay on SQLite that has sent a message. `target` is its `ledger` setting."""
    relay = make_relay(start=False)
    relay.target = relay.settings.get("ledger")
    relay.configure(ledger=None).start().send(build_message(body=make_random_filler(200_000)))
    relay.drain()
    relay.stop()
    return relay


@pytest.mark.sqlite_only
@pytest.mark.parametrize("arguments, label", [
    (["verify"], "Verified"), (["prune"], "Pruning"),
    (["erase", "ada@example.org", "--reason", "request", "--yes"], "Erasing")])
def test_ledger_command_shows_progress(stopped_relay, arguments, label):
    advance_ledger_clock(stopped_relay, 30)
    assert run_delayed(stopped_relay, stopped_relay.data_dir / "ledger.db", *arguments) == {label}


@pytest.mark.sqlite_only
def test_backup_and_restore_show_progress(stopped_relay, make_relay):
    path = stopped_relay.directory / "backup.db"
    assert run_delayed(stopped_relay, stopped_relay.data_dir / "ledger.db", "backup", path)
    assert run_delayed(make_relay(start=False), path, "restore", path) >= {
        "Checking the audit log", "Checking bodies", "Restoring bodies"}


@pytest.mark.postgresql_only
def test_migration_shows_progress(stopped_relay):
    stopped_relay.configure(ledger=stopped_relay.target)
    assert run_delayed(stopped_relay, stopped_relay.data_dir / "ledger.db",
                       "migrate") == {"Copying rows"}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("is_terminal", [True, False])
def test_format_upgrade_shows_progress_only_on_terminal(make_relay, is_terminal):
    relay = make_relay(start=False)
    relay.data_dir.mkdir()
    (relay.data_dir / "ledger.db").write_bytes(FORMAT_1_LEDGER.read_bytes())
    query_sqlite(relay.data_dir, f"UPDATE head SET wall = {int(time.time() * 1000)}")
    if is_terminal:
        terminal = Terminal(relay, "serve")
        terminal.read_until(b"Ready.")
        terminal.process.terminate()
        assert terminal.read_until_exit() == 0
        assert parse_labels(terminal.screen) == {"Upgrading the ledger"}
    else:
        process = start_command(relay, "pause")
        assert process.communicate()[1] == b"" and process.returncode == 0
