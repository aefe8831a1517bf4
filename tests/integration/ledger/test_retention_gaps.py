"""Undecided mail keeps only its own events, and `verify` checks the chain across the gaps."""

import concurrent.futures
import hashlib
import sqlite3

import pytest

from support import build_message, send_until_status
from support.backlog import submit_messages
from support.stored_bytes import decode_detail
from support.tables import advance_ledger_clock, count_rows, query_scalar

SHORT_RETENTION = {"policy": {"window": "1ms", "lookalike_window": "1ms"},
                   "retention": {"bodies": "1ms", "records": "1ms"}}


def prune(relay):
    """Prunes all that may be pruned. Only the `pruned` events of the last passes are left."""
    relay.drain()
    relay.stop()
    for _ in range(2):
        advance_ledger_clock(relay, 1)
        relay.run("prune")
    relay.start()


@pytest.fixture
def ledger_with_gaps(make_relay, upstream):
    """A relay whose log has two failed operations, each followed by a gap; and their ids."""
    relay = make_relay(**SHORT_RETENTION)
    ids = []
    for subject in ("First", "Second"):
        submit_messages(relay, 20, f"Before {subject}")
        relay.drain()
        ids.append(send_until_status("failed", relay, upstream, build_message(subject)))
    submit_messages(relay, 20)
    prune(relay)
    return relay, ids


def list_event_ids(relay):
    return [event["id"] for event in relay.list_events() if event["event"] != "pruned"]


def test_undecided_mail_keeps_only_its_own_events(ledger_with_gaps):
    relay, (first, second) = ledger_with_gaps
    head = relay.run_json("verify")[0]["head"]
    assert list_event_ids(relay) == [first] * 3 + [second] * 3
    assert count_rows(relay, "events")["events"] < 10
    relay.run("verify", "--head", head)

    submit_messages(relay, 1100, "Later")
    prune(relay)
    assert list_event_ids(relay) == [first] * 3 + [second] * 3
    assert [event["id"] for event in relay.run_json("log", "--limit", "9")][:3] == [first] * 3
    report = relay.run_json("verify")[0]
    assert report["pruned"] + count_rows(relay, "events")["events"] == int(
        report["head"].split(":")[0])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_events_between_gaps_are_pruned_once_their_mail_is_decided(ledger_with_gaps, order):
    relay, ids = ledger_with_gaps
    for index, remaining in zip(order, ([ids[order[1]]] * 3, [])):
        relay.run("discard", ids[index], "--reason", "It is not needed")
        prune(relay)
        assert list_event_ids(relay) == remaining
        assert count_rows(relay, "event_gaps")["event_gaps"] == bool(remaining)
        relay.run("verify")


def test_verify_passes_while_pruning_extends_gaps(ledger_with_gaps, upstream):
    relay, _ = ledger_with_gaps

    def send_and_prune():
        for index in range(3):
            send_until_status("failed", relay, upstream, build_message(f"Failed {index}"))
            submit_messages(relay, 300, f"Round {index}")
            relay.run("prune")

    with concurrent.futures.ThreadPoolExecutor() as executor:
        pruning = executor.submit(send_and_prune)
        while not pruning.done():
            relay.run("verify")
        pruning.result()
    assert count_rows(relay, "event_gaps")["event_gaps"] > 2


def test_an_erased_detail_stays_accounted_for_when_its_erasure_is_pruned(make_relay, upstream):
    relay = make_relay(**SHORT_RETENTION)
    upstream.add_rule("dot", "554 5.7.1 Refused")
    upstream.add_rule("dot", "554 5.7.1 Ask eve@example.org")
    operation = relay.send(build_message()).id
    for _ in range(2):
        relay.wait_for_status(operation, "failed")
        upstream.add_rule("dot", "554 5.7.1 Refused")
        relay.run("retry", operation, "--reason", "Try again")
    relay.drain()
    relay.run("erase", "eve@example.org", "--reason", "Request", "--yes")
    prune(relay)
    assert relay.run_json("verify")[0]["erased"] == 1


def rewrite_last_event(relay, operation):
    """Changes the actor of the operation's last event, and gives it a matching hash."""
    def encode_field(value):
        return len(value).to_bytes(8, "big") + value

    with sqlite3.connect(relay.data_dir / "ledger.db") as ledger:
        seq, time, event, salt, detail, stored = ledger.execute(
            "SELECT seq, time, event, salt, detail, chain FROM events WHERE id = ?"
            " ORDER BY seq DESC", [operation]).fetchone()
        previous, = ledger.execute("SELECT chain FROM events WHERE seq = ?", [seq - 1]).fetchone()

        def compute_hash(actor):
            return hashlib.sha256(
                previous + seq.to_bytes(8, "big") + time.to_bytes(8, "big")
                + b"".join(encode_field(text.encode()) for text in (event, operation, actor))
                + hashlib.sha256(encode_field(salt) + decode_detail(detail)).digest()).digest()

        assert compute_hash("relay") == stored
        ledger.execute("UPDATE events SET actor = 'user:eve', chain = ? WHERE seq = ?",
                       [compute_hash("user:eve"), seq])
    ledger.close()


def assert_tampering_outlasts_pruning(relay):
    relay.should_verify = False
    relay.run("verify", status=1)
    submit_messages(relay, 3, "After the tampering")
    prune(relay)
    relay.run("verify", status=1)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("index", [0, 1])
def test_verify_detects_a_rehashed_event_before_a_gap(ledger_with_gaps, index):
    relay, ids = ledger_with_gaps
    rewrite_last_event(relay, ids[index])
    assert_tampering_outlasts_pruning(relay)


@pytest.mark.parametrize("statements", [
    ["DELETE FROM event_gaps"],
    ["UPDATE event_gaps SET chain = (SELECT chain FROM checkpoint)"],
    ["DELETE FROM events WHERE seq = (SELECT min(first_seq) - 1 FROM event_gaps)",
     "UPDATE event_gaps SET first_seq = first_seq - 1"
     " WHERE first_seq = (SELECT min(first_seq) FROM event_gaps)"],
    ["DELETE FROM events WHERE id = '{second}'",
     "DELETE FROM event_gaps WHERE last_seq = (SELECT min(last_seq) FROM event_gaps)",
     "UPDATE event_gaps SET first_seq = (SELECT max(seq) + 1 FROM events WHERE id = '{first}')"],
])
def test_verify_detects_a_gap_that_pruning_did_not_make(ledger_with_gaps, statements):
    relay, (first, second) = ledger_with_gaps
    for statement in statements:
        query_scalar(relay, statement.format(first=first, second=second))
    assert_tampering_outlasts_pruning(relay)
