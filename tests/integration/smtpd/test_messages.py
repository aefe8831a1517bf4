"""Messages submitted over SMTP are delivered unchanged, and mail loops are detected."""

import os
import smtplib
import socket

import pytest

from support import SmtpClient, build_message, build_rich_message, make_filler, wait_until
from support.messages import make_random_filler
from support.mocks.faulty_proxy import FaultyProxy

SENDER, TO = "app@example.com", "ada@example.org"
ENVELOPE = f"MAIL FROM:<{SENDER}>\r\nRCPT TO:<{TO}>\r\n".encode()


def read_reply_codes(client, count):
    return [client.read_reply().code for _ in range(count)]


def send_in_chunks(client, message, size):
    client.write(ENVELOPE)
    chunks = [message[offset:offset + size] for offset in range(0, len(message), size)]
    for chunk in chunks:
        client.write(b"BDAT %d\r\n" % len(chunk) + chunk)
    assert set(read_reply_codes(client, 2 + len(chunks))) == {250}
    return client.send_command("BDAT 0 LAST")


@pytest.mark.sqlite_only
def test_ehlo_advertises_documented_extensions(relay):
    with SmtpClient(relay.port) as client:
        offered = {line.split()[0]: line for line in client.ehlo().lines[1:]}
    assert set(offered) == {"PIPELINING", "SIZE", "8BITMIME", "SMTPUTF8", "ENHANCEDSTATUSCODES",
                            "CHUNKING", "DSN", "AUTH"}
    assert offered["AUTH"] == "AUTH PLAIN LOGIN"


def test_fully_pipelined_session_is_answered_in_order(relay, upstream):
    messages = [build_message(f"Number {number}") for number in range(50)]
    with relay.connect() as client:
        client.write(b"".join(ENVELOPE + b"DATA\r\n" + message + b".\r\n" for message in messages))
        client.socket.shutdown(socket.SHUT_WR)
        assert read_reply_codes(client, 200) == [250, 250, 354, 250] * 50
        assert client.is_closed()
    relay.drain()
    assert sorted(mail.subject for mail in upstream.messages) == sorted(
        f"Number {number}" for number in range(50))


def test_data_bdat_and_bare_lf_produce_same_identity(relay, upstream):
    message = build_rich_message(body=".one\n..two\n.\nend\n", attachments={"a.bin": b"\0\1"})
    saved = relay.write_file("saved.eml", message.replace(b"\r\n", b"\n"))
    first = relay.send(message)
    with relay.connect() as client:
        assert send_in_chunks(client, message, 7).disposition == "duplicate"
        assert send_in_chunks(client, saved.read_bytes(), 100).disposition == "duplicate"
    with smtplib.SMTP("127.0.0.1", relay.port) as client:
        client.sendmail(SENDER, TO, saved.read_bytes())
    [operation] = relay.drain()
    assert (operation["id"], operation["repeats"]) == (first.id, 3)
    assert relay.run("hash", saved).stdout.split()[0] == operation["hash"]
    assert upstream.messages[0].body == message.partition(b"\r\n\r\n")[2]


@pytest.mark.sqlite_only
def test_nonstandard_terminator_does_not_allow_smtp_smuggling(relay, upstream):
    smuggled = b"MAIL FROM:<ceo@example.com>\r\nRCPT TO:<eve@example.org>\r\nDATA\r\nPay\r\n"
    with relay.connect() as client:
        for terminate in (b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r"):
            client.begin_data()
            client.write(build_message(repr(terminate), b"Hello" + terminate + smuggled))
            assert client.send_command(".").disposition == "queued"
    relay.drain()
    assert upstream.count_copies() == upstream.count_copies(TO) == 6
    assert {mail.body for mail in upstream.messages} == {b"Hello\r\n.\r\n" + smuggled}


def test_nonconforming_message_is_relayed_unchanged(relay, upstream):
    body = b"x" * 998 + b"\r\ncaf\xe9 \0 \xff\r\n"
    with relay.connect() as client:
        assert client.send(build_message("Grüße", body)).disposition == "queued"
        assert client.send(b"Just a line, and no header\r\n").disposition == "queued"
        assert client.send(b"").disposition == "queued"
    relay.drain()
    assert {mail.body for mail in upstream.messages} == {
        body, b"Just a line, and no header\r\n", b""}


def test_smtputf8_and_8bitmime_are_derived_from_content(relay, upstream):
    with relay.connect() as client:
        for parameters, to, message in [(" SMTPUTF8 BODY=8BITMIME", TO, build_message("Plain")),
                                        ("", "jürgen@example.org", build_message("Address")),
                                        ("", TO,
                                         build_message("Body", "é\r\n" + make_filler(400_000)))]:
            client.write(f"MAIL FROM:<{SENDER}>{parameters}\r\nRCPT TO:<{to}>\r\nDATA\r\n")
            assert read_reply_codes(client, 3) == [250, 250, 354]
            assert client.send_command(message + b".").disposition == "queued"
    relay.drain()
    parameters_by_subject = {mail.subject: {text for text in mail.parameters if "SIZE" not in text}
                             for mail in upstream.messages}
    assert parameters_by_subject == {"Plain": set(), "Address": {"SMTPUTF8"},
                                     "Body": {"BODY=8BITMIME"}}


def test_null_sender_with_repeated_recipient_delivers_one_copy(relay, upstream):
    assert relay.send(build_message(), [TO, TO.upper()], sender="").disposition == "queued"
    relay.drain()
    assert [(mail.sender, mail.recipients) for mail in upstream.messages] == [("", [TO])]


@pytest.mark.sqlite_only
def test_helo_name_is_sanitized_in_received_header(relay, upstream):
    with SmtpClient(relay.port) as client:
        client.send_command("HELO mail é.eml\rBcc: (x)")
        client.send(build_message())
    assert upstream.wait_for_messages()[0].headers["Received"].startswith(
        "from mail___.eml_Bcc:__x_ ([127.0.0.1]) by ")


@pytest.mark.sqlite_only
def test_ipv6_peer_appears_in_received_header(make_relay, upstream):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    relay = make_relay(listener={"address": "[::1]:0"})
    with SmtpClient(relay.port, "::1") as client:
        assert client.send(build_message()).disposition == "queued"
    assert "([IPv6:::1])" in upstream.wait_for_messages()[0].headers["Received"]


def test_conflict_reply_names_original_difference_and_rejected_operation(relay):
    first = relay.send(build_message(key="k"))
    reply = relay.send(build_message("Reworded", key="k"))
    [rejected] = relay.list_operations("--status", "rejected")
    assert reply.code == 554
    assert all(text in reply.text for text in (first.id, "subject", rejected["id"]))


def test_key_is_extracted_from_subject_unless_header_is_present(make_relay):
    relay = make_relay(policy={"key_from_subject": r"\[([^]]*)\]"})
    assert relay.send(build_message("=?utf-8?Q?Paid_[n=C2=BA7]?=")).disposition == "queued"
    assert relay.send(build_message("=?utf-8?Q?Paid_[n=C2=BA7]?=")).disposition == "duplicate"
    relay.send(build_message("Paid [8]", key="own"))
    relay.send(build_message("Paid []"))
    assert relay.send(build_message(f"Paid [{'k' * 257}]")).code == 554
    assert {operation["key"] for operation in relay.drain()} == {"nº7", "own", None}


def test_loop_through_proxy_fails_message(make_relay, mock_servers):
    relay = make_relay(start=False)
    mock_servers.append(FaultyProxy(relay.port).start())
    relay.configure(upstreams=[mock_servers[-1].make_settings()]).start()
    reply = relay.send(build_message())
    assert "5.4.6" in relay.wait_for_status(reply.id, "failed")["attempts"][0]["reply"]


def test_delivered_copy_resubmitted_by_same_peer_is_duplicate(relay, upstream):
    first = relay.send(build_message())
    relay.drain()
    resubmission = relay.send(upstream.messages[0].data)
    assert (resubmission.disposition, resubmission.id) == ("duplicate", first.id)
    assert len(relay.drain()) == upstream.count_copies() == 1


@pytest.mark.parametrize("scenario",
                         ["through a server", "from another sender", "with a new recipient"])
def test_looped_message_is_rejected_and_stored(relay, upstream, scenario):
    first = relay.send(build_message())
    relay.drain()
    hop = b"Received: from a by b; Sat, 2 Jan 2027 10:00:00 +0000\r\n"
    resubmission = relay.send(
        (b"" if scenario == "from another sender" else hop) + upstream.messages[0].data,
        to=["ada@example.org"] + ["bob@example.org"] * (scenario == "with a new recipient"),
        source="127.0.0.2" if scenario == "from another sender" else None)
    assert resubmission.code == 554 and first.id in resubmission.text
    [event] = relay.list_events("rejected")
    assert (event["reason"], event["original"]) == ("loop", first.id)
    assert relay.show_operation(first.id)["repeats"] == 0
    assert [rejected["id"]
            for rejected in relay.list_operations("--held-for", "loop")] == [event["id"]]

    relay.run("release", event["id"], "--reason", "The route is mended")
    relay.drain()
    assert upstream.count_copies("ada@example.org") == 2


def test_loop_between_two_relays_ends_in_failure(make_relay):
    first = make_relay(start=False)
    second = make_relay(upstream={"url": f"smtp://127.0.0.1:{first.port}"})
    first.configure(upstream={"url": f"smtp://127.0.0.1:{second.port}"}).start()
    first.send(build_message())
    first.drain()
    assert [operation["status"] for operation in second.drain()] == ["failed"]


@pytest.mark.sqlite_only
def test_too_many_received_headers_are_rejected(relay):
    hop = b"Received: from a by b; Sat, 2 Jan 2027 10:00:00 +0000\r\n"
    assert relay.send(hop * 100 + build_message()).disposition == "queued"
    assert relay.send(hop * 101 + build_message()).text.startswith("5.4.6 Mail loop")


@pytest.mark.parametrize("size", [(64 << 10) - 1, 64 << 10, (64 << 10) + 1, (256 << 10) - 1,
                                  256 << 10, (256 << 10) + 1, 3 << 20])
def test_large_message_is_delivered_intact_with_matching_hash(relay, upstream, size):
    lines = "".join(f".{os.urandom(38).hex()}\r\n" for _ in range(size // 79))
    message = build_message(body=lines)[:size - 3].removesuffix(b"\r").ljust(size - 2) + b"\r\n"
    assert relay.send(message).disposition == "queued"
    with relay.connect() as client:
        assert send_in_chunks(client, message, 100_000).disposition == "duplicate"
    [operation] = relay.drain()
    assert upstream.messages[0].body == message.partition(b"\r\n\r\n")[2]
    saved = relay.write_file("large.eml", message)
    assert relay.run("hash", saved).stdout.split()[0] == operation["hash"]


@pytest.mark.parametrize("make_body, size, expected_file_count", [
    (make_filler, 250_000, 0), (make_random_filler, 100_000, 1), (make_filler, 270_000, 1)])
def test_body_has_a_file_unless_it_compresses_to_a_row(relay, upstream, make_body, size,
                                                       expected_file_count):
    message = build_message(body=make_body(size))
    relay.run("pause")
    operation_id = relay.send(message).id
    relay.restart()
    relay.run("resume")
    relay.drain()
    assert upstream.messages[0].body == message.partition(b"\r\n\r\n")[2]
    assert relay.run("show", operation_id, "--raw").output == message
    if "ledger" not in relay.settings:
        assert len(list((relay.data_dir / "bodies").glob("[0-9a-f]*"))) == expected_file_count


def test_incomplete_message_leaves_no_body_file(relay):
    def list_body_files():
        return list((relay.data_dir / "bodies").iterdir())

    for terminate in (SmtpClient.close, SmtpClient.reset,
                      lambda client: client.send_command("RSET")):
        with relay.connect() as client:
            client.write(ENVELOPE + b"BDAT 400000\r\n" + make_filler(400_000).encode())
            assert read_reply_codes(client, 3) == [250] * 3
            wait_until(list_body_files, "the body file")
            terminate(client)
            wait_until(lambda: not list_body_files(), "body file removal")
    assert relay.list_operations() == []
