"""Backups are complete, and a restored ledger holds mail that may already have been sent."""

import concurrent.futures
import contextlib
import os
import shutil
import sqlite3
import subprocess
import threading

import pytest

from support import BINARY, build_message, get_states, make_filler, send_until_status
from support.messages import make_random_filler
from support.tables import list_body_files, query_scalar

LARGE_MESSAGE = build_message("Large", make_filler(1_200_000), key="large")


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "relay backup.db"


def restore_by_command(relay, backup_path):
    summary = relay.run("restore", backup_path).stdout
    assert "3 may have been sent" in summary and "1 had no answer" in summary
    if "ledger" in relay.settings:
        assert {path.name for path in relay.data_dir.rglob("*")} == {"bodies", "lock", "ledger-id"}


def restore_by_file_copy(relay, backup_path):
    relay.configure(ledger=None).data_dir.mkdir()
    shutil.copy(backup_path, relay.data_dir / "ledger.db")


@pytest.mark.parametrize("restore", [restore_by_command, restore_by_file_copy])
def test_restore_holds_operations_possibly_sent_since_backup(
        make_relay, upstream, backup_path, restore):
    relay = make_relay()
    sent = build_message("Sent", key="sent")
    send_until_status("sent", relay, upstream, sent)
    unknown = send_until_status("held", relay, upstream, build_message("Unknown"))
    failed = send_until_status("failed", relay, upstream, build_message("Failed"))
    draft = build_message("Draft")
    relay.run("approve", relay.write_file("draft.eml", draft), "--to", "ada@example.org",
              "--reason", "checked")
    relay.run("pause")
    queued = relay.send(LARGE_MESSAGE).id
    relay.reload(policy={"approval": "required"})
    unapproved = relay.send(build_message("Unapproved")).id
    relay.run("token", "create", "ops", "--role", "auditor")
    relay.run("console")
    (relay.data_dir / "oauth-0123456789abcdef").write_text("rotated-refresh-token")
    head = relay.run_json("verify")[0]["head"]
    assert "Backed up 5 operations" in relay.run("backup", backup_path).stdout
    assert list(backup_path.parent.iterdir()) == [backup_path]
    assert backup_path.stat().st_mode & 0o777 == 0o600
    assert b"rotated-refresh-token" not in backup_path.read_bytes()
    assert relay.list_events("backed-up")[0]["file"] == str(backup_path)
    relay.run("resume")
    relay.drain()
    assert upstream.count_copies() == 3

    restored = make_relay(start=False)
    restore(restored, backup_path)
    restored.start().run("resume")
    restored.run("verify", "--head", head)
    assert {operation["id"]: get_states(operation)["ada@example.org"]
            for operation in restored.list_held()} == {
        unknown: "held/unknown", **dict.fromkeys((failed, queued, unapproved), "held/restored")}
    assert query_scalar(restored, "SELECT count(*) FROM credentials") == 1
    assert [restored.send(message).disposition
            for message in (sent, LARGE_MESSAGE)] == ["duplicate"] * 2
    restored.drain()
    assert upstream.count_copies() == 3

    restored.run("release", queued, "--reason", "wanted twice")
    restored.drain()
    assert upstream.messages[-1].data.endswith(LARGE_MESSAGE[-1_000_000:])
    restored.reload(policy={"approval": "required"})
    assert restored.send(draft).disposition == "held"


def test_online_backup_contains_every_acknowledged_message(make_relay, backup_path):
    relay = make_relay()
    ids, threshold_reached, finished = [], threading.Event(), threading.Event()

    def send_continuously():
        with relay.connect() as client:
            while not finished.is_set() and len(ids) < 2000:
                body = make_random_filler(200_000 if len(ids) % 50 == 0 else 800)
                ids.append(client.send(build_message(f"Notice {len(ids)}", body)).id)
                if len(ids) == 150:
                    threshold_reached.set()
            client.quit()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        future = pool.submit(send_continuously)
        threshold_reached.wait(30)
        acknowledged = set(ids)
        try:
            assert relay.run_json("backup", backup_path)[0]["damaged"] == 0
        finally:
            finished.set()
        future.result()

    restored = make_relay(start=False)
    restored.run("restore", backup_path)
    operations = restored.start().list_operations()
    assert len(acknowledged) >= 150
    assert acknowledged <= {operation["id"] for operation in operations}
    assert {operation["status"] for operation in operations} <= {"sent", "held"}
    assert len(restored.run("show", ids[100], "--raw").output) > 200_000


@pytest.mark.sqlite_only
def test_offline_backup_does_not_overwrite_without_force(relay, backup_path):
    relay.send(build_message())
    relay.stop()
    backup_path.write_text("precious")
    assert "--force" in relay.run("backup", backup_path, status=1).stderr
    assert backup_path.read_text() == "precious"
    assert relay.run_json("backup", backup_path, "--force")[0]["operations"] == 1
    for path, expected_error in ((relay.data_dir / "ledger.db", "in the data directory"),
                                 (backup_path.parent, "not a plain file"),
                                 (backup_path.parent / "missing/copy.db", "No such file")):
        assert expected_error in relay.run("backup", path, "--force", status=1).stderr


def test_failed_backup_preserves_existing_file_and_leaves_no_temporary(relay, backup_path):
    relay.send(LARGE_MESSAGE)
    backup_path.write_text("yesterday")
    process = subprocess.run(
        ["prlimit", "--fsize=600000", BINARY, "backup", backup_path, "--force", "-c",
         relay.config_file],
        capture_output=True, text=True)
    assert (process.returncode, "no backup was made" in process.stderr) == (1, True)
    assert [path.read_text() for path in backup_path.parent.iterdir()] == ["yesterday"]


def test_backup_fails_without_ledger(make_relay, backup_path):
    assert "no ledger" in make_relay(start=False).run("backup", backup_path, status=1).stderr


@pytest.mark.sqlite_only
def test_backup_reports_corrupt_body_and_continues(relay, upstream, backup_path):
    held = send_until_status("held", relay, upstream, LARGE_MESSAGE)
    (relay.data_dir / "bodies" / list_body_files(relay)[0]).unlink()
    result = relay.run("backup", backup_path, "--json")
    assert (result.objects[0]["damaged"], held in result.stderr) == (1, True)


def test_restore_rejects_nonempty_ledger_and_invalid_backup(make_relay, backup_path):
    relay = make_relay()
    relay.send(LARGE_MESSAGE)
    relay.run("backup", backup_path)
    relay.send(build_message("Later"))
    assert "already has a ledger" in relay.run("restore", backup_path, status=1).stderr
    assert len(relay.list_operations()) == 2

    empty = make_relay()
    assert "already running" in empty.run("restore", backup_path, status=1).stderr
    empty.stop()
    original = backup_path.read_bytes()
    corrupted = original[:-400_000] + bytes(40_000) + original[-360_000:]
    for content in (b"", b"not a database" * 99, original[:len(original) // 2], corrupted):
        assert "nothing was restored" in empty.run(
            "restore", empty.write_file("wrong.db", content), status=1).stderr
    assert query_scalar(empty, "SELECT count(*) FROM operations") == 0
    assert empty.run_json("restore", backup_path)[0]["operations"] == 1


def test_modified_backup_is_rejected_before_any_write(make_relay, backup_path):
    relay = make_relay()
    relay.send(LARGE_MESSAGE)
    relay.drain()
    relay.run("backup", backup_path)
    empty = make_relay(start=False)
    for script, expected_error in (
        ("UPDATE operations SET file = '../../outside'", "invalid body file name"),
        ("UPDATE body_parts SET file = '../../outside' WHERE part = 1", "invalid body file name"),
        ("DROP TABLE unused_approvals", "its tables"),
        ("CREATE TRIGGER t BEFORE DELETE ON queue BEGIN SELECT RAISE(IGNORE); END", "its tables"),
        # Makes recipients_by_name inconsistent with its table, without corrupting any page.
        ("PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql ="
         " replace(sql, '(name_mark,', '(content_mark,') WHERE name = 'recipients_by_name'",
         "malformed"),
    ):
        altered = empty.write_file("altered.db", backup_path.read_bytes())
        with contextlib.closing(sqlite3.connect(altered)) as ledger:
            ledger.executescript(script)
        rejection = empty.run("restore", altered, status=1).stderr
        assert "nothing was restored" in rejection and expected_error in rejection
    assert empty.run_json("restore", backup_path)[0]["operations"] == 1


def test_restore_reports_corrupt_bodies_and_broken_chain(make_relay, upstream, backup_path):
    relay = make_relay()
    small, large = (send_until_status("held", relay, upstream, mail)
                    for mail in (build_message(), LARGE_MESSAGE))
    relay.run("backup", backup_path)
    empty = make_relay(start=False)
    for script, expected_error in (
        ("UPDATE events SET actor = 'other' WHERE seq = 2", "event 2 was edited"),
        ("UPDATE bodies SET bytes = zeroblob(length(bytes))", small),
        ("DELETE FROM body_parts", large),
        ("UPDATE body_parts SET bytes = zeroblob(length(bytes)) WHERE part = 1", large),
    ):
        altered = empty.write_file("altered.db", backup_path.read_bytes())
        with contextlib.closing(sqlite3.connect(altered)) as ledger:
            ledger.executescript(script)
        rejection = empty.run("restore", altered, status=1).stderr
        assert expected_error in rejection and "nothing was restored" in rejection
    forced = empty.run("restore", altered, "--force", "--json")
    assert forced.objects == [{"operations": 2, "held": 0, "unknown": 2, "damaged": 1}]
    assert large in forced.stderr and small not in forced.stderr


@pytest.mark.sqlite_only
@pytest.mark.parametrize("method", ["link", "name"])
def test_body_path_cannot_escape_data_directory(relay, upstream, backup_path, method):
    send_until_status("sent", relay, upstream, LARGE_MESSAGE)
    relay.stop()
    outside = relay.data_dir.parent / "outside"
    outside.write_text("a secret of root's")
    if method == "link":
        body = relay.data_dir / "bodies" / list_body_files(relay)[0]
        body.unlink()
        body.symlink_to(outside)
    else:
        query_scalar(relay, "UPDATE operations SET file = '../../outside'")
    assert relay.run_json("backup", backup_path)[0]["damaged"] == 1
    assert b"a secret of root's" not in backup_path.read_bytes()
    relay.run("erase", "ada@example.org", "--reason", "asked", "--yes")
    assert outside.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change file ownership")
@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", ["bodies", "lock", "ledger.db"])
def test_root_does_not_follow_links_in_other_users_data_directory(make_relay, tmp_path, name):
    relay = make_relay(start=False)
    relay.data_dir.mkdir()
    os.chown(relay.data_dir, 2525, 2525)
    outside = tmp_path / "outside"
    outside.mkdir() if name == "bodies" else outside.touch()
    before = outside.stat()
    (os.link if name == "lock" else os.symlink)(outside, relay.data_dir / name)
    rejection = relay.run("pause", status=None).stderr
    assert (outside.stat().st_uid, outside.stat().st_size) == (0, before.st_size)
    assert "be a link" in rejection
    (relay.data_dir / name).unlink()


@pytest.mark.sqlite_only
def test_symlinked_control_socket_is_not_followed(make_relay):
    other, stopped = make_relay(), make_relay(start=False)
    [socket] = [path for path in other.data_dir.iterdir() if path.is_socket()]
    stopped.data_dir.mkdir()
    (stopped.data_dir / socket.name).symlink_to(socket)
    stopped.run("pause")
    assert (len(other.list_events("paused")), len(stopped.list_events("paused"))) == (0, 1)
