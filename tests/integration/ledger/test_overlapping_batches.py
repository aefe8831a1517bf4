"""Batches on PostgreSQL that overlap, in an order that the test forces with the write lock."""

import concurrent.futures
import contextlib

import pytest

from support import build_message, wait_until
from support.decisions import ADA, BOB
from support.messages import make_random_filler
from support.mocks.database_proxy import DatabaseProxy
from support.servers.postgresql import run_sql
from support.servers.psql_session import PsqlSession

pytestmark = pytest.mark.postgresql_only

# No heartbeat or lock timeout occurs during a test.
LEASE = "10m"
HOUR_MS = 3_600_000
RELAY_SESSIONS = ("FROM pg_stat_activity"
                  " WHERE application_name = 'sendonce' AND datname = current_database()")


@contextlib.contextmanager
def hold_write_lock(url):
    """Yields the session that holds the lock, and commits its transaction on exit."""
    with PsqlSession(url) as session:
        session.run("BEGIN; SELECT take_write_lock(NULL, NULL);")
        yield session
        session.run("COMMIT;")


def wait_for_blocked_batches(url, batch_count):
    wait_until(lambda: len(run_sql(url, f"SELECT pid {RELAY_SESSIONS} AND wait_event = 'advisory'"))
               >= batch_count, f"{batch_count} batches that wait for a lock")


def submit_before_either_commits(relays, messages, recipients=(ADA, ADA)):
    """Submits one message to each relay. Returns the sorted dispositions, or else reply codes."""
    url = relays[0].settings["ledger"]
    with concurrent.futures.ThreadPoolExecutor() as pool, hold_write_lock(url):
        futures = [pool.submit(relay.send, message, to=recipient)
                   for relay, message, recipient in zip(relays, messages, recipients)]
        wait_for_blocked_batches(url, 2)
    replies = [future.result() for future in futures]
    relays[0].drain()
    return sorted(reply.disposition if reply.code == 250 else str(reply.code) for reply in replies)


def test_one_approval_is_consumed_by_one_relay(make_relay_pair, upstream):
    relays = make_relay_pair(policy={"approval": "required"})
    path = relays[0].write_file("approved.eml", build_message())
    relays[0].run("approve", path, "--to", ADA, "--reason", "read it")
    messages = [build_message(key="first"), build_message(key="second")]
    assert submit_before_either_commits(relays, messages) == ["held", "queued"]
    assert upstream.count_copies() == 1


def test_identical_drafts_share_one_hold(make_relay_pair):
    relays = make_relay_pair(policy={"approval": "required"})
    submit_before_either_commits(relays, [build_message(), build_message()])
    assert [(draft["status"], draft["repeats"]) for draft in relays[0].list_operations()] == [
        ("held", 1)]


def test_failed_mail_is_superseded_once(make_relay_pair, upstream):
    relays = make_relay_pair()
    message = build_message()
    upstream.add_rule("rcpt", "550 5.1.1 No such user")
    relays[0].wait_for_status(relays[0].send(message).id, "failed")
    assert submit_before_either_commits(relays, [message] * 2) == ["duplicate", "queued"]
    assert upstream.count_copies() == len(relays[0].list_events("superseded")) == 1


def test_repeated_rejection_is_stored_once(make_relay_pair, upstream):
    relays = make_relay_pair(policy={"on_conflict": "reject"})
    relays[0].send(build_message(key="order"))
    messages = [build_message("Other mail", "Other text\r\n", key="order")] * 2
    submit_before_either_commits(relays, messages)
    assert len(relays[0].list_operations("--status", "rejected")) == 1
    assert upstream.count_copies() == 1


def test_relays_with_different_ignore_lists_send_one_copy(make_relay_pair, upstream):
    relays = make_relay_pair(policy={"lookalikes": "suppress"})
    for relay, name in zip(relays, ["X-First", "X-Second"]):
        relay.reload(policy={"ignore_headers": [name]})
        relay.send(build_message(f"Records {name}"), to=BOB)
    messages = [build_message(headers={"X-First": "1", "X-Second": "2"}) for _ in relays]
    assert submit_before_either_commits(relays, messages) == ["duplicate", "queued"]
    assert upstream.count_copies(ADA) == 1


def test_spellings_of_one_domain_get_one_copy(make_relay_pair, upstream):
    relays = make_relay_pair()
    recipients = ["ann@bücher.example", "ann@xn--bcher-kva.example"]
    assert submit_before_either_commits(relays, [build_message()] * 2, recipients) == [
        "duplicate", "queued"]
    assert upstream.count_copies() == 1


def test_outcome_keeps_a_recipient_that_another_relay_superseded(make_relay, upstream):
    owner = make_relay(lease=LEASE, upstream={"retry": {"first": "10ms"}})
    url = owner.settings["ledger"]
    message = build_message()
    upstream.add_rule("rcpt", "550 5.1.1 No such user", recipient=ADA)
    upstream.add_rule("rcpt", "451 4.3.0 Try later", recipient=BOB)
    stall = upstream.add_stall("dot")
    original = owner.send(message, to=[ADA, BOB]).id
    stall.wait()
    other = make_relay(lease=LEASE, ledger=url)
    with concurrent.futures.ThreadPoolExecutor() as pool, hold_write_lock(url):
        retry = pool.submit(other.send, message, to=[ADA, BOB])
        wait_for_blocked_batches(url, 1)
        stall.release()
        wait_for_blocked_batches(url, 2)
    assert retry.result().disposition == "queued"
    owner.drain()
    assert [(recipient["status"], recipient.get("reason"))
            for recipient in owner.show_operation(original)["recipients"]] == [
        ("failed", "superseded"), ("sent", None)]
    assert (upstream.count_copies(ADA), upstream.count_copies(BOB)) == (1, 1)


def test_repeat_that_overlaps_a_refusal_is_ordered_before_it(make_relay, upstream):
    owner = make_relay(lease=LEASE)
    url = owner.settings["ledger"]
    message = build_message()
    stall = upstream.add_stall("dot", deliver=False)
    original = owner.send(message).id
    stall.wait()
    other = make_relay(lease=LEASE, ledger=url)
    with concurrent.futures.ThreadPoolExecutor() as pool, hold_write_lock(url):
        stall.release("550 5.7.1 Refused")
        wait_for_blocked_batches(url, 1)
        retry = pool.submit(other.send, message)
        wait_for_blocked_batches(url, 2)
    assert retry.result().disposition == "duplicate"
    assert owner.wait_for_status(original, "failed")["repeats"] == 1
    assert owner.send(message).disposition == "queued"
    owner.drain()
    assert upstream.count_copies() == 1


def test_stalled_batch_does_not_reset_a_rate(make_relay, upstream):
    relay = make_relay(lease=LEASE,
                       clients=[{"name": "app", "networks": ["127.0.0.0/8"], "rate": "1/h"}])
    url = relay.settings["ledger"]
    relay.wait_for_status(relay.send(build_message("First")).id, "sent")
    relay.send(build_message("Second"))
    wait_until(lambda: relay.list_events("throttled"), "the rate to apply")
    with hold_write_lock(url) as session:
        wait_for_blocked_batches(url, 1)
        # Other relays use the whole allowance for three periods.
        session.run(f"UPDATE head SET clock = clock + {3 * HOUR_MS};"
                    f"UPDATE rates SET spent = spent + {3 * HOUR_MS * 1000}::bigint;")
    relay.send(build_message("Third"))
    assert len(relay.list_operations("--status", "queued")) == 2
    assert upstream.count_copies() == 1


def test_upload_replaces_a_connection_that_was_closed_while_idle(make_relay, upstream):
    relay = make_relay()
    for subject in ("Opens the connection", "Finds it closed"):
        run_sql(relay.settings["ledger"], f"SELECT pg_terminate_backend(pid, 5000) {RELAY_SESSIONS}"
                                          " AND query LIKE '%body_parts%'")
        assert relay.send(build_message(subject, make_random_filler(2_000_000))).code == 250
        relay.drain()
    assert upstream.count_copies() == 2


def test_lock_timeout_of_a_long_lease_precedes_the_response_timeout(make_relay, exit_stack):
    """Only a lock timeout makes a relay terminate the session of a frozen one."""
    relay = make_relay(start=False, lease=LEASE)
    proxy = DatabaseProxy(relay.settings["ledger"], records=True).start()
    exit_stack.callback(proxy.stop)
    relay.configure(ledger=proxy.url).start()
    assert any(b"SET lock_timeout = 15000\0" in transaction.sent
               for transaction in proxy.transactions)
