"""Backup, restore, pruning and erasure with a corrupt page in the SQLite ledger."""

import contextlib
import random
import sqlite3

import pytest

from support import build_message, send_until_status
from support.messages import make_random_filler
from support.scaling import RANDOM_SEED, sample_cases
from support.stored_bytes import read_stored_bytes
from support.tables import advance_ledger_clock, overwrite_page, query_scalar

pytestmark = pytest.mark.sqlite_only

ADA = "ada@example.org"
# Losing rows of these tables cannot cause a duplicate, so their restore needs no --force.
EXPENDABLE_TABLES = {"activity", "alerts", "bodies", "chores", "clock_gaps", "counts", "damage",
                     "exceptions", "floods", "rates", "search_blocks", "search_filters"}


def list_pages(path, condition="1"):
    """Returns (number, table or index name, page type) of each page that satisfies `condition`."""
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        return ledger.execute(f"SELECT pageno, name, pagetype FROM dbstat WHERE {condition}"
                              " ORDER BY name, path").fetchall()


def check_integrity(relay):
    with contextlib.closing(sqlite3.connect(relay.data_dir / "ledger.db")) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.fixture
def sent_mail(relay, upstream):
    """Sends three messages of 20 KB and stops the relay. Returns {id: message}."""
    messages = [build_message(f"Notice {index}", make_random_filler(20_000), key=f"notice-{index}")
                for index in range(3)]
    ids = [send_until_status("sent", relay, upstream, message) for message in messages]
    relay.stop()
    return dict(zip(ids, messages))


def corrupt_second_body(relay, page_index=1, path=None):
    """Zeroes one of the overflow pages of the second message's body."""
    path = path or relay.data_dir / "ledger.db"
    pages = list_pages(path, "name = 'bodies' AND pagetype = 'overflow'")
    overwrite_page(path, pages[len(pages) // 3:2 * len(pages) // 3][page_index][0])


@pytest.mark.parametrize("page_index", [1, -1], ids=["broken chain", "last page"])
def test_backup_names_damaged_body_and_restores(relay, sent_mail, make_relay, upstream, tmp_path,
                                                page_index):
    corrupt_second_body(relay, page_index)
    first, damaged, last = sent_mail
    restored = make_relay(start=False)
    for result in (relay.run("backup", tmp_path / "backup.db", "--json"),
                   restored.run("restore", tmp_path / "backup.db", "--json")):
        assert result.objects[0].items() >= {"operations": 3, "damaged": 1}.items()
        assert [operation for operation in sent_mail if operation in result.stderr] == [damaged]
    assert damaged in restored.start().list_events("salvaged")[0]["damage"][0]
    for operation in (first, last):
        assert restored.run("show", operation, "--raw").output == sent_mail[operation]
    assert {restored.send(message).disposition for message in sent_mail.values()} == {"duplicate"}
    assert upstream.count_copies() == 3


def test_backup_file_with_corrupt_page_needs_force(relay, sent_mail, make_relay, tmp_path):
    backup = tmp_path / "backup.db"
    relay.run("backup", backup)
    corrupt_second_body(relay, path=backup)
    restored = make_relay(start=False)
    assert "--force" in restored.run("restore", backup, status=1).stderr
    assert list(sent_mail)[1] in restored.run("restore", backup, "--force").stderr
    check_integrity(restored)


@pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "running"])
def test_prune_removes_body_on_corrupt_page(relay, sent_mail, is_running):
    advance_ledger_clock(relay, 8)
    corrupt_second_body(relay)
    if is_running:
        relay.start()
    assert relay.run_json("prune")[0]["bodies"] == 2
    assert query_scalar(relay, "SELECT count(*) FROM bodies") == 0
    [event] = relay.list_events("salvaged")
    assert (event["count"], list(sent_mail)[1] in event["damage"][0]) == (1, True)
    check_integrity(relay)


def test_erase_removes_remains_of_body_on_corrupt_page(relay, sent_mail):
    corrupt_second_body(relay)
    relay.start()
    assert relay.run_json("erase", ADA, "--reason", "request", "--yes")[0]["operations"] == 3
    stored = read_stored_bytes(relay)
    assert ADA.encode() not in stored
    assert not any(message[-100:-50] in stored for message in sent_mail.values())
    assert {relay.send(message).disposition for message in sent_mail.values()} == {"duplicate"}


@pytest.mark.parametrize("name", ["recipients_by_name", "queue_by_lane", "counts", "bodies"])
def test_relay_repairs_rebuildable_page_without_refusing_mail(relay, sent_mail, upstream, name):
    path = relay.data_dir / "ledger.db"
    overwrite_page(path, list_pages(path, f"name = '{name}' AND pagetype = 'leaf'")[-1][0])
    relay.start()
    assert {relay.send(message).disposition for message in sent_mail.values()} == {"duplicate"}
    send_until_status("sent", relay, upstream, build_message("New"))
    assert upstream.count_copies() == 4
    assert len(relay.list_events("salvaged")) == 1
    assert query_scalar(relay, "SELECT sum(operations) FROM counts") == 4
    check_integrity(relay)


@pytest.mark.parametrize("name, index", [("sqlite_schema", 0), ("sqlite_schema", -1), ("head", 0)])
def test_unsalvageable_ledger_error_names_working_recovery(relay, sent_mail, upstream, tmp_path,
                                                           name, index):
    backup = tmp_path / "backup.db"
    relay.run("backup", backup)
    path = relay.data_dir / "ledger.db"
    overwrite_page(path, list_pages(path, f"name = '{name}'")[index][0])
    for command in (["serve"], ["status"], ["backup", tmp_path / "second.db"]):
        assert "`sendonce restore FILE` with an earlier" in relay.run(*command, status=1).stderr
    relay.data_dir.rename(tmp_path / "corrupt")
    relay.run("restore", backup)
    relay.start()
    assert {relay.send(message).disposition for message in sent_mail.values()} == {"duplicate"}
    assert upstream.count_copies() == 3


def test_prune_continues_past_page_that_cannot_be_dropped(relay, upstream):
    for index in range(100):
        relay.send(build_message(f"Notice {index}"))
    relay.drain()
    relay.stop()
    relay.should_verify = False
    advance_ledger_clock(relay, 8)
    path = relay.data_dir / "ledger.db"
    overwrite_page(path, list_pages(path, "name = 'operations' AND pagetype = 'leaf'")[1][0])
    result = relay.run("prune", status=1)
    assert "`operations` are unreadable" in result.stderr and "restore --force" in result.stderr
    assert 0 < query_scalar(relay, "SELECT count(*) FROM bodies") < 25


@pytest.mark.parametrize("table", ["operations", "recipients"])
def test_mail_whose_rows_were_lost_still_suppresses_retries(relay, sent_mail, make_relay, upstream,
                                                            tmp_path, table):
    path = relay.data_dir / "ledger.db"
    overwrite_page(path, list_pages(path, f"name = '{table}'")[0][0])
    relay.should_verify = False
    assert f"table {table}" in relay.run("backup", tmp_path / "backup.db").stderr
    restored = make_relay(start=False)
    assert "--force" in restored.run("restore", tmp_path / "backup.db", status=1).stderr
    restored.run("restore", tmp_path / "backup.db", "--force")
    restored.start()
    assert [restored.send(message).id for message in sent_mail.values()] == list(sent_mail)
    restored.drain()
    assert upstream.count_copies() == 3


def test_backup_restores_whichever_page_is_corrupt(relay, make_relay, upstream, tmp_path):
    rng = random.Random(RANDOM_SEED)
    send_until_status("held", relay, upstream, build_message("Held"))
    for index in range(40):
        body = make_random_filler(6000 if index % 8 == 0 else 100)
        relay.send(build_message(f"Notice {index}", body),
                   [ADA, "bob@example.org", "grace@example.org"])
    relay.drain()
    relay.run("pause")
    queued = relay.send(build_message("Queued")).id
    relay.stop()
    relay.should_verify = False
    path = relay.data_dir / "ledger.db"
    original = path.read_bytes()
    pages = list_pages(path, "name NOT IN ('sqlite_schema', 'head')")
    tables = {name for _, name, _ in list_pages(
        path, "name IN (SELECT name FROM sqlite_schema WHERE type = 'table')")}
    for number, name, page_type in sample_cases(*pages, short=5):
        case = f"{page_type} page {number} of {name}"
        for side_file in relay.data_dir.glob("ledger.db-*"):
            side_file.unlink()
        path.write_bytes(original)
        overwrite_page(path, number, rng.choice([bytes, rng.randbytes]))
        backup = tmp_path / "backup.db"
        assert relay.run_json("backup", backup, "--force")[0]["damaged"] > 0, case
        restored = make_relay(start=False)
        has_lost_record = name in tables - EXPENDABLE_TABLES
        status = restored.run("restore", backup, status=None).returncode
        assert status == has_lost_record, case
        if has_lost_record:
            restored.run("restore", backup, "--force")
        check_integrity(restored)
        assert len(restored.list_operations()) == 42, case
        assert len(restored.list_held()) == 2 or name == "recipients", case
        assert restored.show_operation(queued)["reason"] == "restored", case
        assert query_scalar(restored, "SELECT sum(operations) FROM counts") == 42, case
        advance_ledger_clock(restored, 8)
        restored.run("prune")
        if name != "recipients":
            restored.run("erase", "bob@example.org", "--reason", "request", "--yes")
