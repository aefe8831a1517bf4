"""Pruning removes only expired, settled data, and preserves the audit chain."""

import hashlib
import sqlite3

import pytest

from support import (build_message, make_filler, run_sendonce, send_until_status, sleep_past_window,
                     wait_until)
from support.api import make_api_client
from support.backlog import submit_messages
from support.stored_bytes import decode_detail
from support.tables import advance_ledger_clock, count_rows, list_body_files, query_scalar

MINIMAL_RETENTION = {"policy": {"window": "1ms", "lookalike_window": "1ms"},
                     "retention": {"bodies": "1ms", "records": "1ms"}}
MAIL_TABLES = ("operations", "recipients", "exceptions", "suspects", "aliases", "bodies",
               "body_parts", "doubts", "evidence", "queue", "approvals", "unused_approvals")


def build_large_message(subject):
    return build_message(subject, make_filler(300_000))


def run_prune(relay):
    sleep_past_window(2)
    return relay.run_json("prune")[0]


def prune_after_days(days, relay):
    relay.stop()
    advance_ledger_clock(relay, days)
    report = run_prune(relay)
    relay.start()
    return report


def list_subjects(relay):
    return sorted(operation["subject"] for operation in relay.list_operations())


def test_bodies_expire_after_7_days_and_records_after_400(relay, upstream):
    message = build_message("Small", key="small")
    small = send_until_status("sent", relay, upstream, message)
    send_until_status("sent", relay, upstream, build_large_message("Large"))
    assert prune_after_days(6, relay)["bodies"] == 0
    assert relay.send(message).disposition == "duplicate"

    assert prune_after_days(2, relay).items() >= {"bodies": 2, "operations": 0}.items()
    assert count_rows(relay, "bodies", "body_parts") == {"bodies": 0, "body_parts": 0}
    assert list_body_files(relay) == []
    assert relay.show_operation(small).items() >= {"body_kept": False,
                                                   "verdict": "accepted once"}.items()

    assert prune_after_days(391, relay)["operations"] == 0
    assert prune_after_days(2, relay)["operations"] == 2
    assert relay.list_operations() == []
    assert "Nothing is old enough" in relay.run("prune").stdout


def test_unsettled_operations_are_pruned_only_after_settling(relay, upstream):
    held = send_until_status("held", relay, upstream, build_large_message("Held"))
    failed = send_until_status("failed", relay, upstream, build_message("Failed"))
    send_until_status("sent", relay, upstream, build_message("Sent"))
    relay.run("pause")
    relay.send(build_message("Queued"))
    assert prune_after_days(1000, relay)["operations"] == 1
    assert list_subjects(relay) == ["Failed", "Held", "Queued"]
    assert not any("Sent" == event.get("subject") for event in relay.list_events())
    assert relay.run_json("verify")[0]["erased"] == 2

    relay.run("release", held, "--reason", "not there")
    relay.run("retry", failed, "--reason", "mended")
    relay.run("resume")
    relay.drain()
    assert upstream.count_copies() == 5
    assert prune_after_days(6, relay).items() >= {"bodies": 0, "operations": 0}.items()
    assert prune_after_days(2, relay)["bodies"] == 3
    assert prune_after_days(400, relay)["operations"] == 3


@pytest.mark.sqlite_only
def test_late_settlement_does_not_delay_pruning_of_other_operations(relay, upstream):
    held = send_until_status("held", relay, upstream, build_message("Held"))
    message = build_message("Sent")
    sent = send_until_status("sent", relay, upstream, message)
    relay.stop()
    advance_ledger_clock(relay, 6)
    relay.start().run("discard", held, "--reason", "late")
    assert relay.send(message).disposition == "duplicate"
    assert prune_after_days(2, relay)["bodies"] == 1
    assert (relay.show_operation(held)["body_kept"],
            relay.show_operation(sent)["body_kept"]) == (True, False)


@pytest.mark.sqlite_only
def test_record_is_retained_for_lookalike_window_despite_shorter_retention(make_relay, upstream):
    relay = make_relay(policy={"window": "1ms"}, retention=MINIMAL_RETENTION["retention"])
    send_until_status("sent", relay, upstream, build_message(message_id=None))
    assert run_prune(relay).items() >= {"bodies": 1, "operations": 0}.items()
    assert relay.send(build_message(message_id=None)).disposition == "held"


def test_approved_body_and_approval_are_retained_with_record(relay, upstream):
    message = build_message("Approved")
    path = relay.write_file("approved.eml", message)
    relay.run("approve", path, "--to", "ada@example.org", "--to", "bob@example.org",
              "--reason", "checked")
    failed = send_until_status("failed", relay, upstream, message)
    assert prune_after_days(500, relay)["approvals"] == 0
    relay.run("discard", failed, "--reason", "given up")
    assert prune_after_days(399, relay)["bodies"] == 0
    assert relay.show_operation(failed)["approvals"][0]["reason"] == "checked"
    relay.stop()
    advance_ledger_clock(relay, 2)
    relay.configure(**MINIMAL_RETENTION)
    assert run_prune(relay).items() >= {"bodies": 1, "operations": 1, "approvals": 1}.items()
    assert not any(count_rows(relay, *MAIL_TABLES).values())


def test_erased_approval_is_retained_while_referenced(relay, upstream):
    message = build_message("Approved")
    relay.run("approve", relay.write_file("approved.eml", message), "--to", "ada@example.org",
              "--to", "bob@example.org", "--reason", "checked")
    failed = send_until_status("failed", relay, upstream, message)
    assert relay.run_json("erase", "bob@example.org", "--reason", "asked",
                          "--yes")[0]["events"] == 1
    relay.stop()
    advance_ledger_clock(relay, 8)
    relay.configure(**MINIMAL_RETENTION)
    assert run_prune(relay)["approvals"] == 0
    assert len(relay.show_operation(failed)["approvals"]) == 1
    relay.run("discard", failed, "--reason", "given up")
    assert run_prune(relay)["approvals"] == 1


def test_full_prune_leaves_no_rows_and_valid_chain(make_relay, upstream):
    relay = make_relay(policy={"lookalikes": "suppress"})
    send_until_status("discarded", relay, upstream, build_large_message("Discarded"))
    message = build_message("Failed", key="failed")
    send_until_status("failed", relay, upstream, message)
    relay.send(message)
    assert relay.send(build_message("Other", key="failed")).code >= 500
    with relay.connect() as client:
        dispositions = [client.send(build_message("Repeated")).disposition for _ in range(300)]
        client.quit()
    assert dispositions.count("duplicate") == 299
    relay.drain()
    relay.stop()
    head = relay.run_json("verify")[0]
    relay.configure(**MINIMAL_RETENTION)

    assert run_prune(relay)["operations"] == 5
    assert not any(count_rows(relay, *MAIL_TABLES).values())
    assert not any(relay.run_json("status")[0]["counts"].values())
    assert relay.run_json("verify")[0]["pruned"] >= head["seq"]
    assert {event["event"] for event in relay.list_events()} == {"pruned"}
    assert relay.start().send(message).disposition == "queued"


def test_background_pruning_keeps_search_index_consistent(relay, upstream):
    held = send_until_status("held", relay, upstream, build_message("Kept"))
    relay.run("pause")
    relay.stop()
    query_scalar(relay, "UPDATE head SET operation = 1850")
    submit_messages(relay.start(), 300)
    wait_until(lambda: query_scalar(relay, "SELECT count(*) FROM search_blocks WHERE shelf = 0")
               == 2, "the search index")
    filter_count_query = "SELECT count(*) FROM search_filters WHERE slot < 1099511627776"
    before = query_scalar(relay, filter_count_query)
    relay.run("discard", "--status", "queued", "--reason", "too many", "--yes")
    sleep_past_window(2)
    relay.reload(**MINIMAL_RETENTION)
    wait_until(lambda: relay.run_json("status")[0]["counts"]["discarded"] == 0, "the pruning")
    assert [operation["id"] for operation in relay.list_operations("kept")] == [held]
    assert relay.list_operations("notice") == []
    assert query_scalar(relay, filter_count_query) == before / 2
    assert max(event["operations"] for event in relay.list_events("pruned")) <= 128


@pytest.mark.sqlite_only
def test_prune_without_config_does_not_use_default_retention(make_relay, upstream):
    relay = make_relay(retention={"bodies": "30d"})
    sent = send_until_status("sent", relay, upstream, build_message())
    relay.stop()
    advance_ledger_clock(relay, 8)
    assert "-c FILE" in run_sendonce("prune", "--data", relay.data_dir, status=1).stderr
    assert relay.show_operation(sent)["body_kept"]


@pytest.mark.sqlite_only
def test_pruned_body_pages_are_reused(relay):
    def fill_and_prune(subject):
        for number in range(20):
            relay.send(build_message(f"{subject} {number}", make_filler(50_000)))
        relay.drain()
        assert prune_after_days(8, relay)["bodies"] == 20
        return query_scalar(relay, "PRAGMA page_count")

    first = fill_and_prune("First")
    assert fill_and_prune("Second") < first * 1.2


@pytest.mark.postgresql_only
def test_only_one_relay_prunes_shared_ledger(make_relay, upstream):
    first = make_relay()
    second = make_relay(ledger=first.settings["ledger"])
    ids = submit_messages(first, 20)
    first.drain()
    sleep_past_window(2)
    for relay in (first, second):
        relay.reload(retention={"bodies": "1ms"})
    wait_until(lambda: not query_scalar(first, "SELECT count(*) FROM bodies"), "the pruning")
    assert sum(event["bodies"] for event in second.list_events("pruned")) == len(ids)
    assert query_scalar(first, "SELECT count(*) FROM chores WHERE name = 'prune'") == 1


def test_orphan_body_files_are_removed_except_active_uploads(make_relay, upstream):
    relay = make_relay()
    held = send_until_status("held", relay, upstream, build_large_message("Held"))
    relay.stop()
    orphan, unrelated = relay.data_dir / "bodies" / ("0" * 32), relay.data_dir / "bodies/notes.txt"
    orphan.write_text("left by a crash")
    unrelated.write_text("not ours")
    assert relay.run_json("prune")[0]["strays"] == 1
    orphan.write_text("left by a crash")
    relay.start().wait_for_log("stray body files")
    assert (orphan.exists(), unrelated.exists()) == (False, True)

    before = list_body_files(relay)
    with relay.connect() as client:
        client.begin_data()
        client.write(build_large_message("Uploading"))
        wait_until(lambda: list_body_files(relay) != before, "the upload's file")
        run_prune(relay)
        assert client.send_command(".").disposition == "queued"
        client.quit()
    relay.run("release", held, "--reason", "not there")
    assert {operation["status"] for operation in relay.drain()} == {"sent"}


def test_old_activity_and_expired_sessions_are_pruned_but_tokens_remain(relay):
    relay.run("token", "create", "ops", "--role", "auditor")
    relay.run("console")
    relay.send(build_message())
    relay.drain()
    relay.stop()
    query_scalar(relay, "UPDATE credentials SET expires = 1")
    query_scalar(relay, "UPDATE activity SET minute = 5 WHERE minute < 2147483647")
    query_scalar(relay, "INSERT INTO activity VALUES (900000, 'local', 0, 0, 0, 0, 0, 0)")
    run_prune(relay)
    assert count_rows(relay, "credentials", "activity") == {"credentials": 1, "activity": 1}
    metrics = make_api_client(relay.start(), "reviewer").request("GET", "/metrics").body
    assert b'sendonce_messages_total{outcome="sent"} 1\n' in metrics


@pytest.mark.sqlite_only
def test_manual_deletion_of_events_fails_verification(relay, upstream):
    send_until_status("held", relay, upstream, build_message("Held"))
    send_until_status("sent", relay, upstream, build_message("Sent"))
    prune_after_days(500, relay)
    relay.stop()
    relay.should_verify = False
    ledger = sqlite3.connect(relay.data_dir / "ledger.db", isolation_level=None)
    ledger.create_function("salted", 2, lambda salt, detail: hashlib.sha256(
        len(salt).to_bytes(8, "big") + salt + decode_detail(detail)).digest())

    ledger.execute("UPDATE events SET salt = salted(salt, detail), detail = NULL WHERE seq = 2")
    assert "event 2 has lost its detail" in relay.run("verify", status=1).stderr
    ledger.executescript("INSERT INTO checkpoint SELECT seq, chain FROM events WHERE seq = 2;"
                         "DELETE FROM events WHERE seq <= 2")
    assert "event 2 and those before it were removed" in relay.run("verify", status=1).stderr
    ledger.close()
