"""SendGrid's recipient list in X-SMTPAPI, and SES's rate, which counts recipients."""

import collections
import json
import time

import pytest

from support import CLOSE, build_message, get_states, wait_until
from support.resource_usage import get_resident_memory

SENDGRID = {"provider": "sendgrid"}
SINK = "sendonce@sink.sendgrid.net"
PLACEHOLDER = "placeholder@example.com"
ADDRESSES = [f"user{index}@example.org" for index in range(150)]


def build_list_message(to, key=None, **members):
    metadata = {"to": to, "sub": {"%name%": [f"Name of {entry}" for entry in to]},
                "send_each_at": list(range(len(to))), "category": ["a", "b"], **members}
    folded = json.dumps(metadata, indent=0).replace("\n", "\r\n ")
    return build_message(to=PLACEHOLDER, key=key, headers={"X-SMTPAPI": folded})


def list_deliveries(upstream, has_sink_envelope=True):
    """Returns (entry, substitution, time) for each copy that SendGrid's manual says it sends."""
    deliveries = []
    for mail in upstream.messages:
        metadata, = map(json.loads, mail.headers.get_all("X-SMTPAPI"))
        expected_envelope = [SINK] if has_sink_envelope else mail.recipients
        assert metadata["category"] == ["a", "b"] and mail.recipients == expected_envelope
        deliveries += zip(metadata["to"], metadata["sub"]["%name%"], metadata["send_each_at"],
                          strict=True)
    return sorted(deliveries)


def make_deliveries(entries):
    return sorted((entry, f"Name of {entry}", index) for index, entry in enumerate(entries))


@pytest.mark.parametrize("envelope, members", [(PLACEHOLDER, {}), (ADDRESSES, {"unique_args": []})])
def test_split_list_sends_each_recipient_one_copy(make_relay, upstream, envelope, members):
    relay = make_relay(upstream=SENDGRID)
    message = build_list_message(ADDRESSES, **members)
    relay.send(message, to=envelope)
    assert relay.send(message, to="other@example.com").disposition == "duplicate"
    operation, = relay.drain()
    assert get_states(operation) == dict.fromkeys(ADDRESSES, "sent")
    assert len(upstream.messages) == 2 and list_deliveries(upstream) == make_deliveries(ADDRESSES)
    assert relay.list_events("queued")[0]["envelope_recipients"][0] in (PLACEHOLDER, ADDRESSES[0])


def test_display_names_and_repeated_addresses_are_kept(make_relay, upstream):
    entries = ["Lovelace, Ada <ada@example.org>", "<bob@example.org>", "ADA@example.org"]
    relay = make_relay(upstream={**SENDGRID, "recipients": 1})
    relay.send(build_list_message(entries), to=PLACEHOLDER)
    operation, = relay.drain()
    assert list(get_states(operation)) == ["ada@example.org", "bob@example.org"]
    assert list_deliveries(upstream) == make_deliveries(entries)


def test_approval_covers_listed_recipients_and_not_envelope(make_relay, upstream):
    relay = make_relay(upstream=SENDGRID, policy={"approval": "required"})
    message = build_list_message(ADDRESSES[:3])
    relay.run("approve", relay.write_file("mail.eml", message), "--client", "local",
              "--to", PLACEHOLDER, "--to", ADDRESSES[1], "--reason", "Reviewed")
    relay.send(message, to=PLACEHOLDER)
    operation, = relay.drain()
    assert list(get_states(operation).values()) == ["held/unapproved", "sent", "held/unapproved"]
    assert list_deliveries(upstream) == make_deliveries(ADDRESSES[:3])[1:2]


def test_lost_reply_holds_only_its_part_of_list(make_relay, upstream):
    upstream.add_rule("dot", CLOSE, deliver=False)
    relay = make_relay(upstream=SENDGRID)
    operation_id = relay.send(build_list_message(ADDRESSES), to=PLACEHOLDER).id
    operation, = relay.drain()
    assert collections.Counter(get_states(operation).values()) == {"held/unknown": 100, "sent": 50}
    relay.run("release", operation_id, "--reason", "Not in the provider's log")
    relay.drain()
    assert list_deliveries(upstream) == make_deliveries(ADDRESSES)


@pytest.mark.sqlite_only
def test_invalid_list_is_refused_with_cause(make_relay, upstream):
    relay = make_relay(upstream=SENDGRID, limits={"recipients": 2})
    for value, cause in [('{"to": ["a@example.org", 7]}', "recipient 2"),
                         ('{"to": ["a@example.org\\r\\nDATA"]}', "control character"),
                         ('{"to": ["a@example.org"', "not a valid JSON object"),
                         (json.dumps({"to": ADDRESSES[:3]}), "limits.recipients is 2")]:
        reply = relay.send(build_message(headers={"X-SMTPAPI": value}))
        assert reply.code == 554 and cause in reply.lines[0]
    assert relay.list_operations() == []


@pytest.mark.sqlite_only
@pytest.mark.parametrize("provider, value", [("generic", '{"to": ["a@example.org"]}'),
                                             ("sendgrid", '{"to": []}')])
def test_envelope_applies_without_sendgrid_list(make_relay, upstream, provider, value):
    relay = make_relay(upstream={"provider": provider})
    relay.send(build_message(headers={"X-SMTPAPI": value}), to=ADDRESSES[:2])
    assert upstream.wait_for_messages()[0].recipients == ADDRESSES[:2]


def test_list_does_not_fail_over_to_other_provider(make_relay, make_upstream, upstream):
    spare = make_upstream()
    upstream.stop()
    relay = make_relay(upstreams=[upstream.make_settings(**SENDGRID, fallback="spare"),
                                  spare.make_settings(name="spare")])
    operation_id = relay.send(build_list_message(ADDRESSES[:2]), to=PLACEHOLDER).id
    wait_until(lambda: "needs a SendGrid upstream" in str(relay.show_operation(operation_id)),
               "a deferral at the fallback")
    upstream.start()
    relay.wait_for_status(operation_id, "sent")
    assert spare.transactions == [] and list_deliveries(upstream) == make_deliveries(ADDRESSES[:2])


@pytest.mark.parametrize("envelope_count", [1, 120, 150])
def test_list_queued_with_envelope_recipients_is_not_repeated(make_relay, make_upstream, upstream,
                                                              envelope_count):
    """Mail from ledger format 1 has the same recipients as mail that failed over to SendGrid."""
    primary = make_upstream()
    primary.stop()
    relay = make_relay(upstreams=[primary.make_settings(fallback="spare"),
                                  upstream.make_settings(**SENDGRID, name="spare")])
    reply = relay.send(build_list_message(ADDRESSES), to=ADDRESSES[:envelope_count])
    relay.wait_for_status(reply.id, "sent")
    assert list_deliveries(upstream, has_sink_envelope=False) == make_deliveries(ADDRESSES)


FORGED_ID = "forgedattempt.1"
POSTMARK_FIELDS = "".join(f"X-PM-Metadata-field{index}: 1\r\n" for index in range(10))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("provider, fields", [
    ("sendgrid", 'X-SMTPAPI: {"unique_args": {"sendonce\\u005fid": "ID", "a": "LONG"}}\r\n'),
    ("mailgun", 'X-Mailgun-Variables: {\r\nX-Mailgun-Variables: {"sendonce_id": "ID"}\r\n'),
    ("postmark", POSTMARK_FIELDS + "X-PM-Metadata-sendonce_id: ID\r\n"),
], ids=["sendgrid", "mailgun", "postmark"])
def test_sender_cannot_choose_attempt_id_of_events(make_relay, upstream, provider, fields):
    relay = make_relay(upstream={"provider": provider})
    fields = fields.replace("ID", FORGED_ID).replace("LONG", "\r\n ".join(["x" * 600] * 2))
    relay.send(fields.encode() + build_message())
    assert FORGED_ID.encode() not in upstream.wait_for_messages()[0].data


@pytest.mark.parametrize("provider, expected_count", [("ses", 1), ("generic", 2)])
def test_ses_rate_counts_recipients(make_relay, upstream, provider, expected_count):
    """At 4 a second, 50 recipients use 12.5 seconds, which is more than two periods."""
    relay = make_relay(upstream={"provider": provider, "rate": "4/s"})
    relay.send(build_message("First"), to=ADDRESSES[:50])
    relay.send(build_message("Second"))
    upstream.wait_for_messages(expected_count)
    if expected_count == 1:
        time.sleep(0.8)
    assert len(upstream.messages) == expected_count


def test_ses_rate_charges_each_transaction_of_split_list(make_relay, upstream):
    arrivals = []
    upstream.add_rule("dot", lambda mail: arrivals.append(time.monotonic()), times=None)
    relay = make_relay(upstream={"provider": "ses", "rate": "100/s"})
    started = time.monotonic()
    relay.send(build_message(), to=ADDRESSES)
    assert [len(mail.recipients) for mail in upstream.wait_for_messages(3)] == [50] * 3
    assert arrivals[2] - started > 0.9


@pytest.mark.sqlite_only
def test_deferred_lists_do_not_keep_their_parsed_headers_in_memory(make_relay, upstream):
    """Each parsed header takes about 3 MB."""
    message_count = 60
    upstream.add_rule("dot", "451 4.3.0 Try again later", times=message_count,
                      when=lambda mail: ADDRESSES[-1].encode() in mail.data)
    relay = make_relay(
        upstream={**SENDGRID, "connections": 1, "retry": {"first": "1h", "max": "1h"}},
        environment={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    section = {f"-{index}-": "" for index in range(14_000)}
    before = get_resident_memory(relay)
    for number in range(message_count):
        message = build_list_message(ADDRESSES, key=f"list-{number}", section=section)
        assert relay.send(message).disposition == "queued"
        wait_until(lambda: len(upstream.transactions) == 2 * (number + 1), "both transactions")
    assert get_resident_memory(relay) - before < 80 << 20
