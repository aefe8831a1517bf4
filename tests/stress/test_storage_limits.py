"""Disk space and memory stay bounded: after pruning, in an outage, and under a stalled backup."""

import json
import os
import pathlib
import signal
import subprocess

import pytest

from support import BINARY, build_message, send_until_status, wait_until
from support.messages import make_random_filler
from support.outcomes import send_until_accepted
from support.relay import make_clean_environment
from support.resource_usage import get_peak_memory, is_running
from support.scaling import scale_count
from support.tables import advance_ledger_clock, query_scalar

from .test_disk_faults import start_on_simulated_disk

MEGABYTE = 1 << 20


def send_bodies(relay, count, size=60_000):
    filler = make_random_filler(size)
    with relay.connect() as client:
        for _ in range(count):
            assert client.send(build_message(os.urandom(8).hex(), filler)).code == 250
        client.quit()


def get_allocated_bytes(relay):
    return (relay.data_dir / "ledger.db").stat().st_blocks * 512


@pytest.mark.sqlite_only
def test_pruning_returns_free_pages_to_the_file_system(relay, upstream):
    message = build_message("Kept", make_random_filler(50_000))
    failed = send_until_status("failed", relay, upstream, message)
    send_bodies(relay, scale_count(150, 5000))
    relay.drain()
    relay.stop()
    before_bytes = get_allocated_bytes(relay)
    advance_ledger_clock(relay, 8)
    relay.start().run("prune")
    print("allocated bytes:", before_bytes, get_allocated_bytes(relay))
    assert get_allocated_bytes(relay) < before_bytes / 5

    send_bodies(relay, 20)
    relay.run("retry", failed, "--reason", "The upstream accepts it now")
    relay.wait_for_status(failed, "sent")
    relay.stop()
    assert query_scalar(relay, "PRAGMA integrity_check") == "ok"


@pytest.mark.sqlite_only
def test_free_pages_count_as_free_space(make_relay):
    relay, plan = start_on_simulated_disk(make_relay)
    relay.reload(limits={"free_space": "24MB"})
    send_bodies(relay, 150)
    relay.drain()
    plan.free_bytes = 20 * MEGABYTE
    wait_until(lambda: relay.send(build_message(os.urandom(8).hex())).code // 100 == 4)
    relay.drain()
    query_scalar(relay, "DELETE FROM bodies")
    assert send_until_accepted(relay, build_message("After")).disposition == "queued"


def test_a_repeated_deferral_is_stored_compactly_and_read_in_full(make_relay, upstream):
    relay = make_relay(upstream={"retry": {"first": "1ms", "max": "1ms"}})
    replies = ["451 4.2.0 Greylisted"] * 20 + [f"451 4.2.0 Session {n}" for n in range(5)]
    for reply in replies:
        upstream.add_rule("rcpt", reply)
    operation = relay.send(build_message()).id
    attempts = relay.wait_for_status(operation, "sent")["attempts"]

    assert [attempt["id"] for attempt in attempts] == [f"{operation}.{n}" for n in range(1, 27)]
    for attempt, reply in zip(attempts, replies):
        assert attempt["recipients"] == [
            {"address": "ada@example.org", "outcome": "deferred", "reply": reply}]
        assert (attempt["reply"], attempt["outcome"]) == (reply, "deferred")
    times = [attempt[name] for attempt in attempts for name in ("started", "ended")]
    assert times[::2] == sorted(times[::2]) and times[0] <= times[-1]
    assert [event["reply"] for event in relay.list_events("attempt")][:-1] == replies
    assert query_scalar(relay, "SELECT count(*) FROM events"
                               " WHERE event = 'attempt' AND length(detail) < 50") >= 18


def test_exporting_many_repeats_takes_constant_memory(relay, upstream, tmp_path):
    message = build_message()
    operation = send_until_status("sent", relay, upstream, message)
    relay.send(message)
    relay.stop()
    count = scale_count(20_000, 100_000)
    relay.should_verify = False
    query_scalar(relay, f"""
        INSERT INTO events
        WITH RECURSIVE counter(n) AS
            (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {count})
        SELECT (SELECT seq FROM head) + n, time, event, operation, id, actor, detail, salt, chain
        FROM events, counter WHERE event = 'duplicate' """)
    query_scalar(relay, f"UPDATE head SET seq = seq + {count}")
    relay.environment["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    relay.start().show_operation(operation)
    before_bytes = get_peak_memory(relay)
    relay.run("show", operation, "--export", tmp_path / "bundle.json")
    print("peak memory:", before_bytes, get_peak_memory(relay))

    text = (tmp_path / "bundle.json").read_text()
    bundle = json.loads(text)
    assert text == json.dumps(bundle, indent=2) + "\n"
    assert sum(event["event"] == "duplicate" for event in bundle["timeline"]) == count + 1
    assert get_peak_memory(relay) - before_bytes < 20 * MEGABYTE


def list_snapshot_holders(relay):
    """Returns the processes, other than the relay, that hold a read lock of the WAL."""
    inode = (relay.data_dir / "ledger.db-shm").stat().st_ino
    locks = [line.split()[-4:] for line in pathlib.Path("/proc/locks").read_text().splitlines()]
    return [int(pid) for pid, file, first, _ in locks if file.endswith(f":{inode}")
            and 123 <= int(first) <= 127 and int(pid) != relay.process.pid]


@pytest.fixture
def stopped_backup(relay, tmp_path):
    """Yields a `backup` command, and the id of its stopped process that holds the snapshot."""
    send_bodies(relay, 300)
    relay.drain()
    started = []

    def try_stop_backup():
        command = subprocess.Popen(
            [BINARY, "backup", "--force", "-c", relay.config_file, tmp_path / "backup.db"],
            env=make_clean_environment(), stderr=subprocess.PIPE, text=True)
        started.append(command)
        while command.poll() is None:
            for pid in list_snapshot_holders(relay):
                os.kill(pid, signal.SIGSTOP)
                wait_until(lambda: not is_running(pid) or "State:\tT" in pathlib.Path(
                    f"/proc/{pid}/status").read_text())
                if pid in list_snapshot_holders(relay):
                    return command, pid
                os.kill(pid, signal.SIGCONT)

    yield wait_until(try_stop_backup, "a backup to be stopped with its snapshot")
    for command in started:
        command.kill()
        command.communicate()


@pytest.mark.sqlite_only
def test_a_stalled_backup_is_aborted_when_the_wal_is_large(relay, stopped_backup, tmp_path):
    command, _ = stopped_backup
    wal = relay.data_dir / "ledger.db-wal"
    while command.poll() is None and wal.stat().st_size < 70 * MEGABYTE:
        send_bodies(relay, 20)
    assert command.wait(30) == 1
    assert "made the relay's write-ahead log grow to" in command.stderr.read()
    assert not list(tmp_path.glob("*.partial-*"))
    wait_until(lambda: send_bodies(relay, 1) or wal.stat().st_size <= 32 * MEGABYTE)


@pytest.mark.sqlite_only
def test_a_suspended_backup_command_holds_no_snapshot(relay, stopped_backup):
    command, pid = stopped_backup
    os.kill(pid, signal.SIGCONT)
    command.send_signal(signal.SIGSTOP)
    wait_until(lambda: not list_snapshot_holders(relay))
    command.send_signal(signal.SIGCONT)
    assert command.wait(30) == 0
