"""What mail costs on PostgreSQL, in round trips, transferred bytes and index entries."""

import concurrent.futures

import pytest

from support import build_message, make_filler, wait_until
from support.mocks.database_proxy import DatabaseProxy
from support.servers.postgresql import run_sql
from support.servers.psql_session import PsqlSession

pytestmark = pytest.mark.postgresql_only

LONG_LIST = [f"reader-{number}@example.org" for number in range(1000)]
BODY_SIZE = 2_000_000


@pytest.fixture
def make_recorded_relay(make_relay, exit_stack):
    """Returns a factory for a relay and the DatabaseProxy that records its transactions."""
    def make(**settings):
        relay = make_relay(start=False, **settings)
        proxy = DatabaseProxy(relay.settings["ledger"], records=True).start()
        exit_stack.callback(proxy.stop)
        return relay.configure(ledger=proxy.url).start(), proxy
    return make


def send_and_count(relay, proxy, message, **options):
    """Returns the reply's disposition, and the round trips of the batch that logged the message."""
    start = len(proxy.transactions)
    disposition = relay.send(message, **options).disposition
    [batch] = [transaction for transaction in proxy.transactions[start:]
               if b"client:local" in transaction.sent]
    return disposition, batch.round_trip_count


def test_batch_takes_at_most_three_round_trips(make_recorded_relay, upstream):
    relay, proxy = make_recorded_relay()
    relay.send(build_message("Loads the recipient counters"))
    upstream.wait_for_messages()
    start = len(proxy.transactions)

    def send_twice(worker):
        messages = [build_message(f"Order {worker}-{number}", key=f"{worker}-{number}" if number % 2
                                  else None) for number in range(8)]
        with relay.connect() as client:
            dispositions = [client.send(message, to=f"{worker}@example.org").disposition
                            for message in messages * 2]
            client.quit()
        return dispositions

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(send_twice, range(8))) == [["queued"] * 8 + ["duplicate"] * 8] * 8
    upstream.wait_for_messages(65)
    assert max(transaction.round_trip_count for transaction in proxy.transactions[start:]
               if b"client:local" in transaction.sent or b'"outcome"' in transaction.sent) <= 3
    relay.drain()
    assert upstream.count_copies() == 65


@pytest.mark.parametrize("identity, policy, disposition, max_round_trips", [
    ({"message_id": "<list@example.com>"}, {}, "duplicate", 4),
    ({"key": "list"}, {}, "duplicate", 4),
    ({}, {"lookalikes": "suppress"}, "duplicate", 5),
    ({}, {"lookalikes": "hold"}, "held", 5),
    ({}, {"lookalikes": "send", "recipient_warning": "1/h"}, "queued", 6),
])
def test_retry_of_a_long_list_takes_constant_round_trips(
        make_recorded_relay, upstream, identity, policy, disposition, max_round_trips):
    relay, proxy = make_recorded_relay(policy=policy, upstream={"recipients": 1000})
    relay.send(build_message(**identity), to=LONG_LIST)
    relay.send(build_message("Other mail"))
    relay.drain()
    result = send_and_count(relay, proxy, build_message(**identity), to=LONG_LIST)
    assert result[0] == disposition and result[1] <= max_round_trips
    relay.drain()
    assert upstream.count_copies(LONG_LIST[-1]) == 1 + (disposition == "queued")


@pytest.mark.parametrize("recipient_count, max_round_trips", [(1, 2), (100, 2), (1000, 3)])
def test_new_mail_with_ignore_headers_needs_no_history_lookup(
        make_recorded_relay, upstream, recipient_count, max_round_trips):
    relay, proxy = make_recorded_relay(policy={"ignore_headers": ["X-Trace"]})
    relay.send(build_message("Records the ignore list"))
    relay.drain()
    message = build_message(headers={"X-Trace": "1"})
    disposition, round_trips = send_and_count(relay, proxy, message, to=LONG_LIST[:recipient_count])
    assert disposition == "queued" and round_trips <= max_round_trips
    relay.drain()
    assert upstream.count_copies(LONG_LIST[recipient_count - 1]) == 1


def test_large_body_is_transferred_outside_batches(make_recorded_relay, upstream):
    relay, proxy = make_recorded_relay()
    message = build_message(body=make_filler(BODY_SIZE))
    assert [relay.send(message).disposition for _ in range(2)] == ["queued", "duplicate"]
    relay.drain()
    assert [mail.data.endswith(message) for mail in upstream.messages] == [True]
    transfers = [transaction for transaction in proxy.transactions
                 if len(transaction.sent) + transaction.received_size > BODY_SIZE / 10]
    assert [transaction.round_trip_count for transaction in transfers] == [1, 1, 1]
    assert run_sql(proxy.url, "SELECT count(DISTINCT file), (SELECT count(*) FROM body_uploads)"
                              " FROM body_parts") == ["1|0"]


def test_large_body_is_not_downloaded_while_the_upstream_is_down(make_recorded_relay, upstream):
    upstream.stop()
    relay, proxy = make_recorded_relay(upstream={"retry": {"first": "10ms", "max": "50ms"}})
    reply = relay.send(build_message(body=make_filler(BODY_SIZE)))
    wait_until(lambda: len(relay.list_events("attempt", reply.id)) >= 3, "three attempts")
    assert max(transaction.received_size for transaction in proxy.transactions) < BODY_SIZE / 10
    upstream.start()
    relay.drain()
    assert upstream.count_copies() == 1


def test_upload_without_a_submission_is_pruned_after_an_hour(make_relay):
    relay = make_relay()
    url = relay.settings["ledger"]
    run_sql(url, "INSERT INTO body_uploads VALUES ('old', now() - interval '61 minutes'),"
                 " ('new', now() - interval '50 minutes');"
                 "INSERT INTO body_parts SELECT file, 0, 'text' FROM body_uploads")
    relay.run("prune")
    assert run_sql(url, "SELECT file FROM body_parts UNION ALL SELECT file FROM body_uploads") == [
        "new", "new"]


def test_submission_is_deferred_if_its_upload_has_expired(make_relay, upstream):
    relay = make_relay()
    url = relay.settings["ledger"]
    message = build_message(body=make_filler(BODY_SIZE))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with PsqlSession(url) as session:
            session.run("BEGIN; SELECT pg_advisory_xact_lock(1936027236, 1869505381);")
            reply = pool.submit(relay.send, message)
            wait_until(lambda: run_sql(url, "DELETE FROM body_uploads RETURNING 1"), "the upload")
        assert reply.result().code == 451
    assert relay.send(message).disposition == "queued"
    relay.drain()
    assert upstream.count_copies() == 1


def test_open_snapshot_does_not_multiply_index_reads(make_relay, upstream):
    message_count = 300
    relay = make_relay()
    url = relay.settings["ledger"]
    with PsqlSession(url) as session, relay.connect() as client:
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM head;")
        for number in range(message_count):
            client.send(build_message(f"Order {number}"), to=f"{number}@example.org")
        upstream.wait_for_messages(message_count)
    relay.stop()
    # A session reports its statistics when it ends.
    wait_until(lambda: not run_sql(url, "SELECT FROM pg_stat_activity WHERE application_name ="
                                        " 'sendonce' AND datname = current_database()"),
               "the relay's sessions to end")
    rows = run_sql(url, "SELECT relname, sum(idx_tup_read) FROM pg_stat_user_indexes GROUP BY 1")
    read_counts = {table: int(count) for table, count in (row.split("|") for row in rows)}
    assert read_counts["head"] > message_count
    assert {table: count for table, count in read_counts.items()
            if count > 30 * message_count} == {}
