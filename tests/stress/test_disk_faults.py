"""Power cuts, failed writes and syncs, a full disk and corrupt bodies."""

import contextlib
import random
import sqlite3

import pytest

from stress import Traffic, check_invariants
from stress.disk import UNLIMITED, SimulatedDisk
from support import DEFAULT_TIMEOUT_SECONDS, build_message, get_states, make_filler, wait_until
from support.outcomes import send_until_accepted
from support.scaling import LONG_TEST_FRACTION, RANDOM_SEED, sample_cases, scale_count

pytestmark = pytest.mark.sqlite_only

# Upper bounds on the calls for six messages, from the first start to a clean stop. The actual
# counts depend on batching.
MAX_SYNC_COUNT = 48
MAX_WRITE_COUNT = 100
# The probability that an unsynced sector or directory entry survives a power cut.
PERSIST_PROBABILITY = {"discarded": 0, "torn": 0.5, "nearly complete": 0.97}


class DiskFaultCase:
    """Sends small and large messages through a relay on a SimulatedDisk."""

    def __init__(self, make_relay, exit_stack, seed, senders=2, large_interval=3):
        self.rng = random.Random(seed)
        self.traffic = exit_stack.enter_context(
            Traffic(seed, senders=senders, large_interval=large_interval))
        self.relay = make_relay(start=False, upstreams=[self.traffic.make_upstream_settings()])
        self.disk = SimulatedDisk(self.relay)
        self.plan = self.disk.plan

    def run_until(self, condition):
        """Starts the relay. Returns False if it exited before `condition()` became true."""
        try:
            self.relay.start()
        except AssertionError as error:
            assert "status -9" in str(error) or "status 1:" in str(error)
            return False
        wait_until(lambda: self.relay.process.poll() is not None or condition(),
                   "completion or relay exit")
        return self.relay.process.poll() is None

    def run_to_completion(self, messages=6):
        """Sends the messages and stops the relay cleanly, unless an injected fault kills it."""
        self.traffic.start_sending([self.relay], messages)
        if self.run_until(lambda: self.traffic.is_fully_delivered):
            self.relay.process.terminate()
        if self.relay.process:
            assert self.relay.wait() in (0, -9)

    def kill_and_clear_faults(self):
        if self.relay.process:
            self.relay.kill()
        self.disk.clear_faults()

    def cut_power_and_check(self, persistence="discarded"):
        self.kill_and_clear_faults()
        self.disk.cut_power(lambda: self.rng.random() < PERSIST_PROBABILITY[persistence])
        self.relay.start().run("resume")
        metrics = check_invariants(self.relay, self.traffic)
        self.relay.stop()
        with contextlib.closing(sqlite3.connect(self.relay.data_dir / "ledger.db")) as ledger:
            assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return metrics


@pytest.fixture
def make_case(make_relay, exit_stack, request):
    seed = f"{RANDOM_SEED}/{request.node.name}"
    return lambda **options: DiskFaultCase(make_relay, exit_stack, seed, **options)


@pytest.mark.parametrize("sync, persistence", sample_cases(
    *((sync, persistence) for sync in range(1, MAX_SYNC_COUNT + 1)
      for persistence in PERSIST_PROBABILITY)))
def test_power_cut_in_any_sync_preserves_invariants(make_case, sync, persistence):
    case = make_case()
    case.plan.fatal_sync = sync
    case.run_to_completion()
    case.cut_power_and_check(persistence)


def test_fault_ranges_cover_every_write_and_sync(make_case):
    case = make_case()
    case.run_to_completion()
    assert case.plan.sync_count > 15 and case.plan.write_count > 30
    assert not LONG_TEST_FRACTION or (case.plan.sync_count <= MAX_SYNC_COUNT
                                      and case.plan.write_count <= MAX_WRITE_COUNT)
    assert not case.cut_power_and_check()["holds"]


def test_power_cut_after_last_250_loses_no_mail(make_case):
    case = make_case()
    case.relay.start().run("pause")
    # A clean stop checkpoints, so a missing WAL sync loses the mail and not the whole ledger.
    case.relay.stop()
    case.relay.start()
    case.traffic.start_sending([case.relay], 6)
    case.traffic.wait_for_acknowledgements()
    case.cut_power_and_check()


@pytest.mark.parametrize("fault", ["fatal_sync", "failing_sync", "failing_write"])
@pytest.mark.parametrize("persistence", PERSIST_PROBABILITY if LONG_TEST_FRACTION else ["torn"])
def test_checkpoint_fault_under_load_preserves_invariants(make_case, fault, persistence):
    case = make_case(senders=4, large_interval=100)
    case.relay.start()
    case.plan.file_filter = b"ledger.db"
    counter_name = "write_count" if fault == "failing_write" else "sync_count"
    call_number = getattr(case.plan, counter_name) + (
        case.rng.randint(1, 20) if counter_name == "write_count" else 1)
    setattr(case.plan, fault, call_number)
    case.traffic.start_sending([case.relay], 100_000)
    wait_until(lambda: getattr(case.plan, counter_name) >= call_number, "a checkpoint")
    if fault == "fatal_sync":
        case.relay.process.wait(DEFAULT_TIMEOUT_SECONDS)
    else:
        case.traffic.wait_for_started(case.traffic.started_count + 50)
    case.traffic.stop_sending()
    case.cut_power_and_check(persistence)


@pytest.mark.parametrize("write, extra_failures", sample_cases(
    *((write, extra_failures) for write in range(1, MAX_WRITE_COUNT + 1)
      for extra_failures in (0, 2))))
def test_failure_of_any_write_creates_no_hold(make_case, write, extra_failures):
    case = make_case()
    case.plan.failing_write, case.plan.extra_failure_count = write, extra_failures
    case.run_to_completion()
    assert not case.cut_power_and_check()["holds"]


@pytest.mark.parametrize("sync, extra_failures, kill_offset", sample_cases(
    *((sync, extra_failures, kill_offset) for sync in range(1, MAX_SYNC_COUNT + 1)
      for extra_failures, kill_offset in ((0, 1), (0, 3), (2, 4), (0, 100)))))
def test_failure_of_any_sync_before_power_cut_preserves_invariants(
        make_case, sync, extra_failures, kill_offset):
    case = make_case()
    case.plan.failing_sync, case.plan.extra_failure_count = sync, extra_failures
    case.plan.fatal_sync = sync + kill_offset
    case.run_to_completion()
    case.cut_power_and_check()


@pytest.mark.parametrize("sync", sample_cases(*range(1, MAX_SYNC_COUNT + 1)))
def test_restart_does_not_depend_on_data_of_failed_sync(make_case, sync):
    """The new process can read that data from the page cache, but it never reaches the disk."""
    case = make_case()
    case.plan.failing_sync = case.plan.fatal_sync = sync
    case.run_to_completion()
    case.kill_and_clear_faults()
    case.relay.start()
    case.traffic.wait_for_acknowledgements()
    case.traffic.start_sending([case.relay], 3)
    case.traffic.wait_for_acknowledgements()
    case.cut_power_and_check()


def test_partial_checkpoint_survives_later_sync_failure(make_case):
    case = make_case(senders=4, large_interval=100)
    case.relay.start()
    case.plan.file_filter = b"ledger.db"
    case.traffic.start_sending([case.relay], 100_000)
    case.traffic.wait_for_started(100)
    with contextlib.closing(sqlite3.connect(
            f"file:{case.relay.data_dir}/ledger.db?mode=ro", uri=True)) as reader:
        reader.executescript("BEGIN; SELECT * FROM head;")
        write_count = case.plan.write_count
        case.plan.failing_sync = case.plan.sync_count + 1
        wait_until(lambda: case.plan.write_count > write_count, "a checkpoint")
    wait_until(lambda: case.plan.sync_count > case.plan.failing_sync, "a checkpoint that succeeds")
    case.traffic.wait_for_started(case.traffic.started_count + 50)
    case.traffic.stop_sending()
    case.cut_power_and_check()


def start_on_simulated_disk(make_relay):
    relay = make_relay(start=False, limits={"free_space": "1MB"})
    plan = SimulatedDisk(relay).plan
    return relay.start(), plan


def test_failed_commit_recovered_after_crash_retains_its_body(make_relay, upstream):
    relay, plan = start_on_simulated_disk(make_relay)
    message = build_message(body=make_filler(300_000))
    plan.file_filter, plan.failing_sync, plan.extra_failure_count = b"ledger.db-wal", 1, UNLIMITED
    assert relay.send(message).code // 100 == 4
    relay.kill()
    plan.failing_sync = 0
    assert relay.start().send(message).code == 250
    assert [operation["status"] for operation in relay.drain()] == ["sent"]
    assert upstream.count_copies() == 1


@pytest.mark.parametrize("fault", ["failing_write", "failing_sync"])
def test_disk_failure_suspends_submission_and_delivery(make_relay, upstream, fault):
    relay, plan = start_on_simulated_disk(make_relay)
    stall = upstream.add_stall("data")
    relay.send(build_message(subject="Before"))
    stall.wait()
    plan.extra_failure_count = UNLIMITED
    setattr(plan, fault, 1)
    stall.release()
    relay.wait_for_log("cannot write to the ledger")
    during_fault = build_message(subject="During")
    assert relay.send(during_fault).code // 100 == 4
    assert upstream.count_copies() == 0

    setattr(plan, fault, 0)
    assert send_until_accepted(relay, during_fault).disposition == "queued"
    assert [operation["status"] for operation in relay.drain()] == ["sent", "sent"]
    assert upstream.count_copies() == 2


@pytest.mark.parametrize("length", [100, 300_000])
def test_full_disk_defers_new_mail_and_records_in_flight_outcomes(
        make_relay, upstream, length):
    relay, plan = start_on_simulated_disk(make_relay)
    stall = upstream.add_stall("dot")
    before_fault = relay.send(build_message(subject="Before"))
    stall.wait()
    during_fault = build_message(subject="During", body=make_filler(length))
    with relay.connect() as client:
        assert client.begin_data().code == 354
        plan.free_bytes = 0
        client.write_body(during_fault)
        assert client.send_command(".").code // 100 == 4
    stall.release()
    relay.wait_for_status(before_fault.id, "sent")
    assert relay.send(during_fault).code // 100 == 4

    plan.free_bytes = UNLIMITED
    assert send_until_accepted(relay, during_fault).disposition == "queued"
    relay.drain()
    assert upstream.count_copies() == 2


def test_repeatedly_full_disk_under_load_preserves_invariants(make_case):
    case = make_case(senders=10, large_interval=10)
    case.relay.configure(limits={"free_space": "1MB"}).start()
    replies = case.traffic.observations.replies
    case.traffic.start_sending([case.relay], 100_000)
    for _ in range(scale_count(2, 20)):
        case.traffic.wait_for_started(case.traffic.started_count + 30)
        deferral_count = replies["451"] + replies["452"] + replies["503"]
        case.plan.free_bytes = case.rng.randrange(100_000)
        wait_until(lambda: replies["451"] + replies["452"] + replies["503"] > deferral_count + 20)
        case.plan.free_bytes = UNLIMITED
    case.traffic.stop_sending()
    assert not check_invariants(case.relay, case.traffic)["holds"]
    case.cut_power_and_check()


def flip_middle_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1:]


CORRUPTIONS = {"missing": None, "emptied": lambda _: b"",
               "truncated": lambda content: content[:-10], "altered": flip_middle_bit}


@pytest.mark.parametrize("length", [1000, 300_000])
def test_missing_or_corrupt_body_is_not_sent_until_resubmitted(relay, upstream, length):
    relay.run("pause")
    messages = [build_message(subject=name, body=make_filler(length)) for name in CORRUPTIONS]
    ids = [relay.send(message).id for message in messages]
    relay.stop()
    with contextlib.closing(sqlite3.connect(relay.data_dir / "ledger.db")) as ledger, ledger:
        for number, name, file, content in ledger.execute(
                "SELECT number, subject, file, bytes FROM operations"
                " LEFT JOIN bodies ON operation = number").fetchall():
            corrupt, path = CORRUPTIONS[name], relay.data_dir / "bodies" / (file or "")
            if file and corrupt:
                path.write_bytes(corrupt(path.read_bytes()))
            elif file:
                path.unlink()
            elif corrupt:
                ledger.execute("UPDATE bodies SET bytes = ? WHERE operation = ?",
                               (corrupt(content), number))
            else:
                ledger.execute("DELETE FROM bodies WHERE operation = ?", (number,))
    relay.start().run("resume")
    relay.drain()
    assert [list(get_states(relay.show_operation(operation_id)).values())
            for operation_id in ids] == [["failed/damaged"]] * 4
    assert upstream.count_copies() == 0

    assert [relay.send(message).disposition for message in messages] == ["queued"] * 4
    relay.drain()
    assert upstream.count_copies() == 4
