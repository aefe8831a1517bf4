"""A data directory refuses to continue with a missing, empty or different ledger."""

import shutil

import pytest

from support import build_message, send_until_status
from support.messages import make_random_filler
from support.servers.postgresql import run_sql
from support.tables import list_body_files

SENT = build_message("Sent", key="sent")


def replace_ledger(relay, replacement, make_relay):
    url = relay.settings.get("ledger")
    path = relay.data_dir / "ledger.db"
    if replacement == "different":
        other = make_relay()
        other.stop()
        other.should_verify = False
        if url:
            relay.configure(ledger=other.settings["ledger"])
        else:
            shutil.copy(other.data_dir / "ledger.db", path)
    elif url:
        run_sql(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    elif replacement == "empty":
        path.write_bytes(b"")
    else:
        path.unlink()


def read_files(relay):
    return {path: path.read_bytes() for path in relay.data_dir.rglob("*")
            if path.is_file() and path.name != "ledger.db-shm"}


@pytest.mark.parametrize("replacement, has_id_file", [
    pytest.param("missing", True, marks=pytest.mark.sqlite_only),
    pytest.param("missing", False, marks=pytest.mark.sqlite_only),
    ("empty", True), ("empty", False), ("different", True),
])
def test_lost_ledger_is_refused_until_directory_is_moved(make_relay, upstream, tmp_path,
                                                         replacement, has_id_file):
    relay = make_relay()
    send_until_status("sent", relay, upstream, SENT)
    relay.run("pause")
    relay.send(build_message("Large", make_random_filler(200_000)))
    relay.run("backup", tmp_path / "backup.db")
    relay.stop() if replacement == "different" else relay.kill()
    if not has_id_file:
        # As in a directory that only format 1 has used.
        (relay.data_dir / "ledger-id").unlink()
    replace_ledger(relay, replacement, make_relay)

    original_files = read_files(relay)
    for command in (["serve"], ["prune"], ["list"], ["status"], ["verify"],
                    ["backup", tmp_path / "second.db"]):
        assert "move the directory aside" in relay.run(*command, status=1).stderr, command
    if list_body_files(relay):
        assert "bodies of a lost" in relay.run("restore", tmp_path / "backup.db", status=1).stderr
    assert read_files(relay).items() >= original_files.items()

    relay.data_dir.rename(tmp_path / "moved")
    relay.run("restore", tmp_path / "backup.db")
    assert relay.start().send(SENT).disposition == "duplicate"
    assert upstream.count_copies() == 1


def test_failed_restore_leaves_no_empty_ledger(relay, make_relay, upstream, tmp_path):
    send_until_status("sent", relay, upstream, SENT)
    relay.run("backup", tmp_path / "backup.db")
    relay.stop()
    replace_ledger(relay, "empty", make_relay)
    altered = (tmp_path / "backup.db").read_bytes().replace(b"Subject: Sent", b"Subject: SENT")
    relay.run("restore", relay.write_file("altered.db", altered), status=1)
    relay.run("serve", status=1)
    relay.run("restore", tmp_path / "backup.db")
    assert relay.start().send(SENT).disposition == "duplicate"


@pytest.mark.postgresql_only
def test_changing_ledger_setting_without_migration_is_refused(make_relay, upstream):
    relay = make_relay(start=False)
    url = relay.settings["ledger"]
    send_until_status("sent", relay.configure(ledger=None).start(), upstream, SENT)
    relay.stop()
    assert "sendonce migrate" in relay.configure(ledger=url).run("serve", status=1).stderr
    relay.run("migrate")
    (relay.data_dir / "ledger.db").unlink()
    assert "set `ledger`" in relay.configure(ledger=None).run("serve", status=1).stderr
    assert relay.configure(ledger=url).start().send(SENT).disposition == "duplicate"


@pytest.mark.postgresql_only
def test_failed_first_start_does_not_count_as_a_ledger(make_relay):
    relay = make_relay(start=False)
    url = relay.settings["ledger"]
    assert "does not exist" in relay.configure(ledger=f"{url}_typo").run("serve", status=1).stderr
    assert relay.configure(ledger=url).start().send(SENT).disposition == "queued"


@pytest.mark.postgresql_only
def test_running_relay_does_not_write_to_replaced_ledger(relay, make_relay, upstream):
    send_until_status("sent", relay, upstream, SENT)
    relay.should_verify = False
    with relay.freeze():
        run_sql(relay.settings["ledger"], "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE application_name = 'sendonce' AND datname = current_database()")
        replace_ledger(relay, "empty", make_relay)
        make_relay(ledger=relay.settings["ledger"])
    assert relay.send(SENT).code == 451
    assert upstream.count_copies() == 1
