"""A long recipient list stays in memory between its transactions, and still sees every change."""

import collections

import pytest

from support import CLOSE, build_message, get_states
from support.api import make_api_client
from support.backlog import make_addresses

ADDRESSES = make_addresses(350)
EXPECTED_COPIES = dict.fromkeys(ADDRESSES, 1)


def count_copies(upstream):
    return collections.Counter(address for mail in upstream.messages for address in mail.recipients)


def send_first_two_parts(relay, upstream):
    """Returns the operation id, with delivery paused after 200 recipients."""
    stall = upstream.add_stall("dot", nth=2)
    operation = relay.send(build_message(), to=ADDRESSES).id
    stall.wait()
    relay.run("pause")
    stall.release()
    relay.wait_for_status(operation, "queued")
    return operation


def test_decision_between_transactions_applies_to_the_rest(relay, upstream):
    operation = send_first_two_parts(relay, upstream)
    relay.run("discard", operation, "--to", ADDRESSES[-1], "--reason", "Unsubscribed")
    relay.run("resume")
    relay.drain()
    assert count_copies(upstream) == dict.fromkeys(ADDRESSES[:-1], 1)


def test_evidence_during_a_transaction_is_not_overwritten(relay, upstream):
    upstream.add_rule("dot", CLOSE)
    stall = upstream.add_stall("dot", when=lambda mail: ADDRESSES[-1] in mail.recipients)
    operation = relay.send(build_message(), to=ADDRESSES).id
    stall.wait()
    make_api_client(relay, "reviewer").post("evidence", attempt=f"{operation}.1", evidence="Log")
    stall.release()
    relay.drain()
    assert get_states(relay.show_operation(operation)) == dict.fromkeys(ADDRESSES, "sent")
    assert relay.run_json("status")[0]["counts"]["held"] == 0
    assert count_copies(upstream) == EXPECTED_COPIES


def test_restart_between_transactions_sends_the_rest_once(relay, upstream):
    send_first_two_parts(relay, upstream)
    relay.restart()
    relay.run("resume")
    relay.drain()
    assert count_copies(upstream) == EXPECTED_COPIES


@pytest.mark.postgresql_only
def test_relay_does_not_repeat_the_part_that_another_relay_sent(make_relay, upstream):
    first = make_relay()
    send_first_two_parts(first, upstream)
    second = make_relay(ledger=first.settings["ledger"])
    stall = upstream.add_stall("dot")
    with first.freeze():
        second.run("resume")
        stall.wait()
        second.run("pause")
        stall.release()
        second.stop()
    first.run("resume")
    first.drain()
    assert count_copies(upstream) == EXPECTED_COPIES
