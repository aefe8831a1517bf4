"""Compressed bodies and details: they are small, read back unchanged, and fail safely."""

import sqlite3

import pytest

from support import build_message, make_filler, send_until_status
from support.messages import make_random_filler
from support.mocks.upstream import EXTENSIONS
from support.tables import query_scalar


@pytest.mark.parametrize("body, max_row_size", [
    ("", 300), (make_filler(60_000), 1000), (make_random_filler(60_000), 60_300),
], ids=["empty", "repetitive", "random"])
def test_body_is_stored_no_larger_and_read_back_unchanged(relay, upstream, body, max_row_size):
    message = build_message(body=body)
    relay.run("pause")
    operation = relay.send(message).id
    assert query_scalar(relay, "SELECT length(bytes) FROM bodies") <= max_row_size
    assert relay.run("show", operation, "--raw").output == message
    relay.run("resume")
    assert upstream.wait_for_messages()[0].data.endswith(message)


def test_mail_claimed_at_submission_equals_mail_read_from_queue(make_relay, make_upstream):
    upstream = make_upstream(extensions=(*EXTENSIONS, "DSN"))
    relay = make_relay(upstreams=[upstream.make_settings()])
    send_until_status("sent", relay, upstream, build_message("Opens the connection"))
    operations = []
    for key, command in (("direct", "status"), ("queued", "pause")):
        relay.run(command)
        message = build_message("Grüße", "é" * 700 + "\r\n", key=key, message_id="<same@x>",
                                headers={"Date": "Sat, 02 Jan 2027 12:00:00 +0000"})
        with relay.connect() as client:
            client.send_with_parameters(message, "BODY=8BITMIME SMTPUTF8 RET=HDRS", {
                "ada@example.org": "", "bob@example.org": "NOTIFY=NEVER"})
        relay.run("resume", status=None)
        operations.append(relay.drain()[0])

    def describe(mail, operation):
        _, header_end = mail.data.split(b"From:", 1)
        return (mail.sender, mail.parameters, mail.recipient_parameters, operation["status"],
                header_end.replace(operation["key"].encode(), b""))

    direct, queued = map(describe, upstream.messages[1:], operations)
    assert direct == queued
    assert "RET=HDRS" in direct[1]


@pytest.mark.sqlite_only
def test_record_of_ordinary_mail_is_small(relay):
    with relay.connect() as client:
        for index in range(200):
            client.send(build_message(f"Invoice {index} is ready"), f"user{index}@example.org")
    relay.drain()
    assert query_scalar(relay, "SELECT sum(payload) FROM dbstat WHERE name LIKE 'operations%'"
                               " OR name LIKE 'recipients%' OR name LIKE 'events%'") < 200 * 1000


@pytest.mark.sqlite_only
@pytest.mark.parametrize("damage", [
    lambda frame: frame[:-3], lambda frame: frame + b"x", lambda frame: frame[:4],
    lambda frame: frame[:4] + b"\xe0" + (1 << 60).to_bytes(8, "little") + frame[6:],
], ids=["truncated", "extended", "no header", "huge size"])
def test_damaged_detail_fails_verification_and_stops_no_mail(relay, upstream, damage):
    operation = send_until_status("sent", relay, upstream, build_message())
    relay.should_verify = False
    with sqlite3.connect(relay.data_dir / "ledger.db") as ledger:
        seq, frame = ledger.execute("SELECT seq, detail FROM events WHERE id = ?",
                                    [operation]).fetchone()
        ledger.execute("UPDATE events SET detail = ? WHERE seq = ?", [damage(frame), seq])
    ledger.close()
    assert f"event {seq} was edited" in relay.run("verify", status=1).stderr
    assert relay.show_operation(operation)["status"] == "sent"
    send_until_status("sent", relay, upstream, build_message("Next"))
    assert upstream.count_copies() == 2
