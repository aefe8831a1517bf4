"""P6: a damaged page or row, or a step that the database rejects, stops no other mail."""

import collections
import contextlib
import dataclasses
import shutil
import sqlite3

import pytest

from support import Relay, build_message, send_until_status, wait_until
from support.messages import make_random_filler
from support.scaling import sample_cases
from support.tables import overwrite_page, query_scalar

MESSAGE_COUNT = 60
GROUP = ["ada@example.org", "bob@example.org", "eve@example.org"]
# Damage to these tables or their indexes never stops other mail. A page of another table may hold
# the only copy of rows that every submission or claim needs.
CONTAINED_TABLES = {"bodies", "body_parts", "counts", "activity", "exceptions", "suspects",
                    "alerts", "search_blocks", "search_filters", "credentials", "checkpoint",
                    "event_gaps"}


def queue_paused(relay, subjects, to=GROUP[:1], size=20_000):
    """Returns {subject: (message, id)}, and leaves the upstream paused."""
    relay.run("pause")
    messages = {subject: build_message(subject, f"{subject}\r\n" + make_random_filler(size),
                                       to=to)
                for subject in subjects}
    with relay.connect() as client:
        queued = {subject: (message, client.send(message, to).id)
                  for subject, message in messages.items()}
        client.quit()
    return queued


def count_copies(upstream):
    return collections.Counter((message.subject, recipient) for message in list(upstream.messages)
                               for recipient in message.recipients)


def connect_ledger(relay):
    return contextlib.closing(sqlite3.connect(relay.data_dir / "ledger.db"))


def list_pages(relay):
    """Returns (page number, table, page type) for each page in use."""
    with connect_ledger(relay) as ledger:
        return ledger.execute(
            "SELECT pageno, coalesce(tbl_name, dbstat.name), pagetype FROM dbstat"
            " LEFT JOIN sqlite_schema USING (name) ORDER BY pageno").fetchall()


def zero_page(relay, number):
    overwrite_page(relay.data_dir / "ledger.db", number)


def list_states(relay, operation):
    return [(recipient["address"], recipient["status"], recipient["reason"] or "")
            for recipient in relay.show_operation(operation)["recipients"]]


@pytest.mark.sqlite_only
def test_a_zeroed_page_in_a_queued_body_fails_only_that_message(relay, upstream):
    message, damaged = queue_paused(relay, ["Damaged"])["Damaged"]
    relay.stop()
    page = next(number for number, table, kind in list_pages(relay)
                if (table, kind) == ("bodies", "overflow"))
    queue_paused(relay.start(), ["Intact"])
    relay.stop()
    zero_page(relay, page)
    relay.start().run("resume")

    assert relay.wait_for_status(damaged, "failed")["reason"] == "damaged"
    relay.wait_for_log(f"event=failed id={damaged} .*reason=damaged")
    send_until_status("sent", relay, upstream, message)
    relay.drain()
    assert count_copies(upstream) == {("Intact", GROUP[0]): 1, ("Damaged", GROUP[0]): 1}


@pytest.mark.parametrize("damage", [
    "DELETE FROM recipients WHERE operation = 2 AND position = 0",
    "DELETE FROM recipients WHERE operation = 2 AND position = 2",
    "DELETE FROM recipients WHERE operation = 2",
    "UPDATE recipients SET status = 'invalid' WHERE operation = 2 AND position = 1",
    "DELETE FROM operations WHERE number = 2",
])
def test_a_lost_row_is_rebuilt_and_its_message_is_quarantined(relay, upstream, damage):
    message, damaged = queue_paused(relay, ["First", "Damaged", "Last"], GROUP)["Damaged"]
    query_scalar(relay, damage)
    assert {"First", "Last"} <= {found["subject"] for found in relay.list_operations()}
    relay.run("resume")
    relay.wait_for_log(f"operation {damaged} is damaged, and was quarantined")
    assert list_states(relay, damaged) == [(to, "failed", "damaged") for to in GROUP]
    assert [found["id"] for found in relay.list_operations("--status", "failed")] == [damaged]

    assert relay.send(message, GROUP).disposition == "queued"
    relay.drain()
    assert count_copies(upstream) == {(subject, to): 1 for to in GROUP
                                      for subject in ("First", "Damaged", "Last")}


def test_a_lost_row_of_a_sent_recipient_is_held_and_not_sent_again(relay, upstream):
    upstream.add_rule("rcpt", "451 4.3.0 Later", recipient=GROUP[1], times=None)
    message = build_message(to=GROUP[:2])
    operation = relay.send(message, GROUP[:2]).id
    wait_until(lambda: list_states(relay, operation)[0][1] == "sent")
    relay.stop()
    query_scalar(relay, "DELETE FROM recipients WHERE position = 0")
    upstream.clear_rules()
    relay.start().wait_for_log(f"operation {operation} is damaged")
    assert list_states(relay, operation) == [(GROUP[0], "held", "unknown"),
                                             (GROUP[1], "failed", "damaged")]
    relay.send(message, GROUP[:2])
    relay.drain()
    assert [upstream.count_copies(to) for to in GROUP[:2]] == [1, 1]


def test_a_relay_starts_when_a_message_in_flight_has_lost_its_row(relay, upstream):
    stall = upstream.add_stall("dot")
    operation = relay.send(build_message()).id
    stall.wait()
    relay.kill()
    query_scalar(relay, "DELETE FROM recipients")
    upstream.clear_rules()
    send_until_status("sent", relay.start(), upstream, build_message("Next"))
    assert list_states(relay, operation) == [(GROUP[0], "held", "unknown")]
    assert upstream.count_copies() == 2


def test_lost_rows_that_no_claim_reaches_are_found_at_the_next_start(relay, upstream):
    failed = send_until_status("failed", relay, upstream, build_message("Failed"))
    _, unqueued = queue_paused(relay, ["Unqueued"])["Unqueued"]
    relay.stop()
    query_scalar(relay, "DELETE FROM queue")
    query_scalar(relay, "DELETE FROM recipients WHERE operation = 1")
    relay.start()
    assert list_states(relay, failed) == [(GROUP[0], "failed", "refused")]
    assert list_states(relay, unqueued) == [(GROUP[0], "held", "unknown")]


@contextlib.contextmanager
def reject_rows(relay, event, table, condition):
    """Inside this, the database rejects each INSERT or UPDATE of a NEW row that matches."""
    if relay.settings.get("ledger"):
        query_scalar(relay, f"ALTER TABLE {table} ADD CONSTRAINT reject"
                            f" CHECK (NOT ({condition.replace('NEW.', '')})) NOT VALID")
        yield
        query_scalar(relay, f"ALTER TABLE {table} DROP CONSTRAINT reject")
    else:
        query_scalar(relay, f"CREATE TRIGGER reject BEFORE {event} ON {table} WHEN {condition}"
                            " BEGIN SELECT RAISE(ABORT, 'rejected by the test'); END")
        yield
        query_scalar(relay, "DROP TRIGGER reject")


def test_a_rejected_submission_fails_alone_in_its_batch(relay, upstream, exit_stack):
    subjects = ["Rejected" if index % 5 == 2 else f"Accepted {index}" for index in range(15)]
    clients = [exit_stack.enter_context(relay.connect()) for _ in subjects]
    with reject_rows(relay, "INSERT", "operations", "NEW.subject = 'Rejected'"):
        for client in clients:
            client.begin_data()
        with relay.freeze():
            for client, subject in zip(clients, subjects):
                client.write(build_message(subject) + b".\r\n")
        codes = [client.read_reply().code for client in clients]
    assert codes == [451 if subject == "Rejected" else 250 for subject in subjects]
    relay.drain()
    assert count_copies(upstream) == {(subject, GROUP[0]): 1 for subject in subjects
                                      if subject != "Rejected"}


def test_an_outcome_whose_text_is_rejected_is_stored_as_ascii(relay, upstream):
    upstream.add_rule("dot", "250 2.0.0 Accepted \u20ac")
    with reject_rows(relay, "INSERT", "events", "decompress(NEW.detail) LIKE '%\u20ac%'"):
        shown = relay.wait_for_status(relay.send(build_message()).id, "sent")
    assert shown["attempts"][0]["reply"] == "250 2.0.0 Accepted ???"
    assert upstream.count_copies() == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_an_outcome_that_cannot_be_stored_blocks_nothing_and_is_not_lost(relay, upstream, restarts):
    with reject_rows(relay, "UPDATE", "recipients", "NEW.operation = 1 AND NEW.status <> 'queued'"):
        operation = relay.send(build_message("Unrecorded")).id
        relay.wait_for_log(f"cannot record that attempt 1 of operation {operation} was accepted")
        send_until_status("sent", relay, upstream, build_message("Second"))
        if restarts:
            relay.restart()
            relay.wait_for_log(f"operation {operation} is damaged and cannot be updated")
            send_until_status("sent", relay, upstream, build_message("Third"))
    if restarts:
        relay.restart()
    relay.wait_for_status(operation, "held" if restarts else "sent")
    assert set(count_copies(upstream).values()) == {1}


@pytest.mark.sqlite_only
def test_delivery_stops_while_no_outcome_can_be_stored(relay, upstream):
    queue_paused(relay, [f"Notice {index}" for index in range(200)], size=0)
    with reject_rows(relay, "UPDATE", "recipients", "NEW.status = 'sent'"):
        relay.run("resume")
        wait_until(lambda: relay.log.count("cannot record that attempt") >= 64)
        assert relay.send(build_message("Accepted meanwhile")).code == 250
        assert upstream.count_copies() < 200
    assert {operation["status"] for operation in relay.drain()} == {"sent"}
    assert list(count_copies(upstream).values()) == [1] * 201


@dataclasses.dataclass
class Sweep:
    """Starts copies of one ledger with queued mail, each with different damage."""

    relay: Relay
    queued: dict

    @contextlib.contextmanager
    def use_copy(self, upstream):
        original = self.relay.directory / "original"
        if not original.exists():
            shutil.copytree(self.relay.data_dir, original)
        upstream.messages.clear()
        yield
        if self.relay.process:
            self.relay.stop()
        assert set(count_copies(upstream).values()) <= {1}
        for copy in upstream.messages:
            if copy.subject in self.queued:
                assert copy.data.endswith(self.queued[copy.subject][0])
        shutil.rmtree(self.relay.data_dir)
        shutil.copytree(original, self.relay.data_dir)

    def list_unexplained(self, upstream):
        """Returns the subjects that have neither arrived nor been named as damaged in the log."""
        arrived = {message.subject for message in list(upstream.messages)}
        log = self.relay.log[self.log_offset:]
        return [subject for number, (subject, (_, id)) in enumerate(self.queued.items(), 1)
                if subject not in arrived and not any(sign in log for sign in (
                    f"operation {id} is damaged", f"operation number {number} is damaged",
                    f"event=failed id={id} ", f"of operation {id} was"))]

    def start(self):
        self.log_offset = len(self.relay.log)
        self.relay.start()


@pytest.fixture
def sweep(relay):
    queued = queue_paused(relay, [f"Large {index}" for index in range(3)], GROUP)
    queued |= queue_paused(relay, [f"Small {index}" for index in range(MESSAGE_COUNT - 3)],
                           GROUP[:2], size=200)
    relay.stop()
    relay.run("resume")
    return Sweep(relay, queued)


@pytest.mark.sqlite_only
def test_each_deleted_row_stops_at_most_its_own_message(sweep, upstream):
    keys = {"operations": "number", "recipients": "operation || ' ' || position", "events": "seq",
            "queue": "operation", "bodies": "operation", "counts": "status || reason",
            "activity": "minute || client"}
    with connect_ledger(sweep.relay) as ledger:
        rows = [(table, key, value) for table, key in keys.items()
                for value, in ledger.execute(f"SELECT {key} FROM {table}")]
    for table, key, value in sample_cases(*rows, short=6):
        with sweep.use_copy(upstream):
            query_scalar(sweep.relay, f"DELETE FROM {table} WHERE {key} = {value!r}")
            sweep.start()
            assert sweep.relay.send(build_message("New")).code == 250
            sweep.relay.drain()
            assert not sweep.list_unexplained(upstream), (table, value)
            assert len(upstream.messages) >= MESSAGE_COUNT, (table, value)


@pytest.mark.sqlite_only
def test_no_zeroed_page_causes_a_duplicate_or_silent_loss(sweep, upstream):
    relay = sweep.relay
    results = collections.Counter()
    for number, table, kind in sample_cases(*list_pages(relay), short=6):
        with sweep.use_copy(upstream):
            zero_page(relay, number)
            try:
                sweep.start()
            except AssertionError as error:
                assert "with status 1:" in str(error) and table not in CONTAINED_TABLES
                results[table, kind, "refuses to start"] += 1
                continue
            is_accepted = relay.send(build_message("New")).code == 250

            def has_reported_fault():
                log = relay.log[sweep.log_offset:].replace("cannot be updated", "")
                return table not in CONTAINED_TABLES and "cannot " in log

            wait_until(lambda: not sweep.list_unexplained(upstream) or has_reported_fault(),
                       f"the queue to drain with page {number} of {table} zeroed")
            is_contained = is_accepted and not sweep.list_unexplained(upstream)
            assert is_contained or table not in CONTAINED_TABLES, (number, table)
            results[table, kind, "contained" if is_contained else "reported"] += 1
    print(*sorted(results.items()), sep="\n")
