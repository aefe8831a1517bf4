"""Several relays on one PostgreSQL ledger."""

import concurrent.futures
import contextlib
import shutil
import threading

import pytest

from support import CLOSE, DEFAULT_TIMEOUT_SECONDS, build_message, make_filler, wait_until
from support.mocks.database_proxy import DatabaseProxy
from support.outcomes import send_until_accepted
from support.servers.postgresql import run_sql
from support.servers.psql_session import PsqlSession

pytestmark = pytest.mark.postgresql_only

LEASE = "2s"
SHARED_LOCK = "pg_advisory_xact_lock_shared(1936027236, 1869505381)"


@contextlib.contextmanager
def hold_while_owner_is_frozen(make_relay, upstream):
    """Freezes a relay that awaits a final reply, until a second relay has held the operation."""
    stall = upstream.add_stall("dot")
    first = make_relay(lease=LEASE)
    reply = first.send(build_message())
    stall.wait()
    with first.freeze():
        second = make_relay(lease=LEASE, ledger=first.settings["ledger"])
        second.wait_for_status(reply.id, "held")
        yield second, reply, stall


def test_concurrent_submission_to_two_relays_delivers_once(make_relay_pair, upstream):
    relays = make_relay_pair()
    barrier = threading.Barrier(8)

    def submit_messages(worker):
        with relays[worker % 2].connect() as client:
            dispositions = []
            for number in range(20):
                client.begin_data()
                client.write_body(build_message(key=f"order-{number}"))
                barrier.wait(DEFAULT_TIMEOUT_SECONDS)
                dispositions.append(client.send_command(".").disposition)
            return dispositions

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        dispositions = sum(pool.map(submit_messages, range(8)), [])
    assert (dispositions.count("queued"), dispositions.count("duplicate")) == (20, 140)
    assert {operation["repeats"] for operation in relays[0].drain()} == {7}
    assert upstream.count_copies() == 20


def test_concurrent_startup_creates_one_schema(make_relay, upstream):
    first = make_relay(start=False)
    relays = [first, *(make_relay(start=False, ledger=first.settings["ledger"]) for _ in range(2))]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda relay: relay.start(), relays))
    dispositions = [relay.send(build_message(key="one")).disposition for relay in relays]
    assert dispositions == ["queued", "duplicate", "duplicate"]


@pytest.mark.parametrize("clone", ["data directory", "running machine"])
def test_cloned_relay_does_not_take_over_live_claims(make_relay, upstream, clone):
    stall = upstream.add_stall("dot")
    first = make_relay(lease="3s")
    url = first.settings["ledger"]
    reply = first.send(build_message())
    stall.wait()
    second = make_relay(lease="3s", ledger=url, start=False)
    shutil.copytree(first.data_dir, second.data_dir, ignore=shutil.ignore_patterns("*.sock"))
    second.start()
    if clone == "running machine":
        run_sql(url, "UPDATE relays SET name = (SELECT name FROM relays ORDER BY -number LIMIT 1)")
    [latest] = run_sql(url, "SELECT max(lease) FROM relays")
    wait_until(lambda: run_sql(url, f"SELECT 1 FROM relays HAVING min(lease) > {latest}"),
               "a heartbeat from each")
    stall.release()
    first.wait_for_status(reply.id, "sent")
    assert first.list_events("held") == [] and "took its work" not in first.log + second.log
    assert upstream.count_copies() == 1


def test_large_body_is_delivered_by_other_relay(make_relay_pair, upstream):
    first, second = make_relay_pair()
    second.run("pause")
    wait_until(lambda: first.list_events("paused"), "the pause")
    message = build_message(body=make_filler(2_000_000))
    first.send(message)
    first.stop()
    assert not list((first.data_dir / "bodies").iterdir())
    assert upstream.count_copies() == 0
    second.run("resume")
    second.drain()
    assert [mail.data.endswith(message) for mail in upstream.messages] == [True]


@pytest.mark.parametrize("failure", ["killed", "frozen"])
def test_claim_is_taken_over_when_relay_stops_before_intent(make_relay, upstream, failure):
    stall = upstream.add_stall("data")
    first = make_relay(lease=LEASE)
    first.send(build_message())
    stall.wait()
    second = make_relay(lease=LEASE, ledger=first.settings["ledger"], start=False)
    if failure == "killed":
        first.kill()
    with first.freeze() if failure == "frozen" else contextlib.nullcontext():
        assert [operation["status"] for operation in second.start().drain()] == ["sent"]
        stall.release()
    if failure == "frozen":
        first.wait_for_log("another took its work")
        first.stop()
    assert upstream.count_copies() == 1


def test_operation_is_held_when_relay_dies_after_intent(make_relay, upstream):
    stall = upstream.add_stall("dot")
    first = make_relay(lease=LEASE, upstream={"final_reply_timeout": "3s"})
    reply = first.send(build_message())
    stall.wait()
    first.kill()
    second = make_relay(lease=LEASE, ledger=first.settings["ledger"])
    assert second.wait_for_status(reply.id, "held")["reason"] == "unknown"
    assert upstream.count_copies() == 1

    wait_until(lambda: second.run("release", reply.id, "--reason", "not there", status=None)
               .returncode == 0, "final_reply_timeout to expire")
    second.drain()
    assert upstream.count_copies() == 2


@pytest.mark.parametrize("final_reply", [None, "451 4.3.0 Try later"])
def test_late_reply_from_resumed_relay_settles_hold(make_relay, upstream, final_reply):
    with hold_while_owner_is_frozen(make_relay, upstream) as (second, reply, stall):
        second.run("release", reply.id, "--reason", "impatient", status=1)
        stall.release(final_reply)
    second.wait_for_status(reply.id, "sent")
    assert upstream.count_copies() == 1
    assert len(second.list_events("late-report")) == 1


def test_late_rejection_is_logged_as_failure(make_relay, upstream):
    with hold_while_owner_is_frozen(make_relay, upstream) as (second, reply, stall):
        stall.release("554 5.7.1 Message refused")
    second.wait_for_status(reply.id, "failed")
    assert [event["id"] for event in second.list_events("failed")] == [reply.id]


def test_late_deferral_does_not_release_hold_of_later_resend(make_relay, upstream):
    idempotent = {"idempotency": {"header": "Idempotency-Key"}}
    stall = upstream.add_stall("dot")
    upstream.add_rule("dot", CLOSE)
    upstream.add_rule("mail", "550 5.7.1 Message refused", nth=3)
    first = make_relay(lease=LEASE, upstream=idempotent)
    reply = first.send(build_message())
    stall.wait()
    with first.freeze():
        second = make_relay(lease=LEASE, ledger=first.settings["ledger"], upstream=idempotent)
        second.wait_for_status(reply.id, "held")
        second.run("release", reply.id, "--reason", "impatient", status=1)
        stall.release("451 4.3.0 Try later")
    wait_until(lambda: second.list_events("late-report"), "the late-report event")
    assert [operation["status"] for operation in second.drain()] == ["held"]
    assert upstream.count_copies() == 1


@pytest.mark.parametrize("locks", [
    "pg_advisory_xact_lock(1936027236, 1869505381)",
    f"{SHARED_LOCK}, reserve_operations(NULL, 5)",
    f"{SHARED_LOCK}, take_write_lock(NULL, NULL)",
], ids=["exclusive", "reserved numbers", "write lock"])
def test_session_stalled_with_advisory_lock_does_not_block_relay(make_relay, upstream, locks):
    relay = make_relay(lease=LEASE)
    with PsqlSession(relay.settings["ledger"]) as session:
        session.run(f"BEGIN; SELECT {locks};")
        assert relay.send(build_message()).disposition == "queued"
    relay.drain()
    assert upstream.count_copies() == 1


def test_batch_runs_again_if_a_later_number_was_committed_first(make_relay, upstream):
    relay = make_relay()
    url = relay.settings["ledger"]
    with concurrent.futures.ThreadPoolExecutor() as pool, PsqlSession(url) as session:
        session.run(f"BEGIN; SELECT {SHARED_LOCK}, reserve_operations(NULL, 5);")
        reply = pool.submit(relay.send, build_message())
        wait_until(lambda: run_sql(url, "SELECT 1 FROM last_reserved_operation"
                                        " WHERE last_value = 6"), "the relay's reservation")
        session.run("SELECT take_write_lock(NULL, NULL); UPDATE head SET operation = 9; COMMIT;")
        assert reply.result().disposition == "queued"
    assert run_sql(url, "SELECT number FROM operations") == ["10"]
    relay.drain()
    assert upstream.count_copies() == 1


def test_database_outage_defers_submissions_and_withholds_terminators(
        make_relay, upstream, postgresql_server):
    relay = make_relay(ledger=postgresql_server.create_database())
    stall = upstream.add_stall("data")
    relay.send(build_message(subject="Before"))
    stall.wait()
    postgresql_server.stop(crash=True)
    stall.release()
    outage_message = build_message(subject="During")
    assert relay.send(outage_message).code // 100 == 4
    relay.wait_for_log("cannot write to the ledger")
    assert upstream.count_copies() == 0

    postgresql_server.start()
    assert send_until_accepted(relay, outage_message).disposition == "queued"
    assert [operation["status"] for operation in relay.drain()] == ["sent", "sent"]
    assert upstream.count_copies() == 2


def test_outcome_during_database_outage_is_recorded_after_recovery(
        make_relay, upstream, postgresql_server):
    relay = make_relay(ledger=postgresql_server.create_database())
    stall = upstream.add_stall("dot")
    reply = relay.send(build_message())
    stall.wait()
    postgresql_server.stop(crash=True)
    stall.release()
    relay.wait_for_log("cannot write to the ledger")
    postgresql_server.start()
    relay.wait_for_status(reply.id, "sent")
    assert upstream.count_copies() == 1


@pytest.fixture
def proxied_relay(make_relay, exit_stack):
    """A relay whose ledger is behind a DatabaseProxy, and that proxy."""
    relay = make_relay(start=False)
    proxy = DatabaseProxy(relay.settings["ledger"]).start()
    exit_stack.callback(proxy.stop)
    return relay.configure(ledger=proxy.url).start(), proxy


@pytest.mark.parametrize("committed, code", [(True, 250), (False, 451)])
def test_lost_commit_response_is_resolved_by_lookup(proxied_relay, upstream, committed, code):
    relay, proxy = proxied_relay
    proxy.interrupt_commit(b"Lost commit", committed=committed)
    assert relay.send(build_message(subject="Lost commit")).code == code
    assert proxy.interruptions.acquire(timeout=0)
    relay.drain()
    assert upstream.count_copies() == committed


def test_unresolved_commit_is_not_delivered_twice(proxied_relay, upstream):
    relay, proxy = proxied_relay
    proxy.interrupt_commit(b"Lost commit", committed=True, stay_unavailable=True)
    assert relay.send(build_message(subject="Lost commit")).code == 451
    proxy.is_unavailable = False
    retry = send_until_accepted(relay, build_message(subject="Lost commit"))
    assert retry.reason == "lookalike"
    relay.drain()
    assert upstream.count_copies() == 1


def test_pause_and_decisions_apply_to_all_relays(make_relay_pair, upstream):
    first, second = make_relay_pair()
    upstream.add_rule("dot", CLOSE, deliver=False)
    held = first.send(build_message(subject="Held"))
    second.wait_for_status(held.id, "held")
    first.run("pause")
    second.run("release", held.id, "--reason", "not there")
    second.send(build_message(subject="Next"))
    assert [operation["status"] for operation in first.list_operations()] == ["queued", "queued"]
    first.run("resume")
    first.drain()
    assert upstream.count_copies() == 2


def test_rate_limit_is_shared_by_all_relays(make_relay_pair, upstream):
    relays = make_relay_pair(clients=[{"name": "app", "networks": ["127.0.0.0/8"], "rate": "3/h"}])
    for number in range(8):
        relays[number % 2].send(build_message(subject=f"Flood {number}"))
    wait_until(lambda: len(relays[0].list_operations("--status", "sent")) == 3,
               "three deliveries")
    assert len(relays[0].list_operations("--status", "queued")) == 5
    assert upstream.count_copies() == 3
    assert len(relays[0].list_events("throttled")) == 1


def test_check_reports_durability_settings(make_relay, postgresql_server):
    relay = make_relay(ledger=postgresql_server.create_database(), start=False)
    assert "synchronous_standby_names = ''" in relay.run("check", "--connect").stdout
    run_sql(relay.settings["ledger"], "ALTER SYSTEM SET fsync = off")
    postgresql_server.restart()
    result = relay.run("check", "--connect", status=1)
    assert "With fsync off" in result.stdout + result.stderr


def test_connection_error_omits_password(make_relay):
    relay = make_relay(start=False, ledger="postgresql://app:hunter2@127.0.0.1:1/ledger")
    result = relay.run("serve", status=1)
    assert "PostgreSQL" in result.stderr and "hunter2" not in result.stderr
