"""Three relays on one PostgreSQL ledger get conflicting submissions at the same moment."""

import collections
import concurrent.futures
import re
import threading

import pytest

from support import DEFAULT_TIMEOUT_SECONDS, build_message
from support.mocks.database_proxy import DatabaseProxy
from support.scaling import scale_count

pytestmark = pytest.mark.postgresql_only

SENDER_COUNT = 9


@pytest.fixture(params=[0, 0.004], ids=["local", "4 ms away"])
def make_relays(request, make_relay, exit_stack):
    """The latency makes the relays' batches overlap for longer."""
    def make(**settings):
        first = make_relay(start=False, **settings)
        proxy = DatabaseProxy(first.settings["ledger"], round_trip_seconds=request.param).start()
        exit_stack.callback(proxy.stop)
        return [first.configure(ledger=proxy.url).start(),
                *(make_relay(ledger=proxy.url, **settings) for _ in range(2))]
    return make


def race_submissions(relays, round_count, build_submission):
    """In each round, all senders write their terminators together.

    `build_submission(round, sender)` returns the message and its recipients. The result has each
    round's dispositions as a Counter.
    """
    barrier = threading.Barrier(SENDER_COUNT)

    def send_rounds(sender):
        dispositions = []
        with relays[sender % len(relays)].connect() as client:
            for number in range(round_count):
                message, recipients = build_submission(number, sender)
                client.begin_data(to=recipients)
                client.write_body(message)
                barrier.wait(DEFAULT_TIMEOUT_SECONDS)
                reply = client.send_command(".")
                dispositions.append(reply.disposition if reply.code == 250 else reply.code)
            client.quit()
        return dispositions

    with concurrent.futures.ThreadPoolExecutor(SENDER_COUNT) as pool:
        return list(map(collections.Counter, zip(*pool.map(send_rounds, range(SENDER_COUNT)))))


@pytest.mark.parametrize("identity", ["key", "message_id", "content"])
def test_raced_message_reaches_each_recipient_once(make_relays, upstream, identity):
    round_count = scale_count(25, 2000)
    relays = make_relays(policy={"lookalikes": "suppress"})

    def get_address(number, index):
        return f"reader-{number}-{index % 4}@example.org"

    def build_submission(number, sender):
        fields = {} if identity == "content" else {identity: f"<order-{number}@example.com>"}
        # The recipient lists overlap, and have different orders.
        return (build_message(f"Order {number}", **fields),
                [get_address(number, sender), get_address(number, sender + 1)])

    rounds = race_submissions(relays, round_count, build_submission)
    assert set().union(*rounds) == {"queued", "duplicate"}
    relays[0].drain()
    assert {upstream.count_copies(get_address(number, index))
            for number in range(round_count) for index in range(4)} == {1}

    for relay in relays:
        relay.stop()
    logged = sorted((int(seq), event, operation) for relay in relays for seq, event, operation
                    in re.findall(r" seq=(\d+) event=(\S+) id=(\S+)", relay.log))
    assert logged == sorted((event["seq"], event["event"], event["id"])
                            for event in relays[0].list_events() if event.get("id"))


def test_raced_key_accepts_only_one_content(make_relays, upstream):
    round_count = scale_count(20, 1000)
    relays = make_relays(policy={"on_conflict": "hold"})
    rounds = race_submissions(relays, round_count, lambda number, sender: (
        build_message(f"Version {sender}", key=f"order-{number}"), [f"{number}@example.org"]))
    assert rounds == [{"queued": 1, "held": SENDER_COUNT - 1}] * round_count
    relays[0].drain()
    assert upstream.count_copies() == round_count


def test_raced_mail_does_not_exceed_the_recipient_limit(make_relays, upstream):
    round_count = scale_count(20, 1000)
    relays = make_relays(policy={"recipient_limit": "4/h"})
    rounds = race_submissions(relays, round_count, lambda number, sender: (
        build_message(f"Reminder {number}-{sender}"), [f"{number}@example.org"]))
    assert rounds == [{"queued": 4, "held": SENDER_COUNT - 4}] * round_count
    relays[0].drain()
    assert upstream.count_copies() == 4 * round_count
