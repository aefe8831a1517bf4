"""Erasure removes an address from all stored data, and preserves the chain and deduplication."""

import base64

import pytest

from support import (HttpResponse, build_message, get_states, make_filler, send_until_status,
                     wait_until)
from support.stored_bytes import read_stored_bytes
from support.tables import list_body_files, query_scalar

ADA, BOB = "ada@example.org", "bob@example.org"


def erase_address(relay, address=ADA, **options):
    return relay.run_json("erase", address, "--reason", "request 2041", "--yes", **options)[0]


def find_residual_strings(relay, *strings):
    stored_bytes = read_stored_bytes(relay).lower()
    return [text for text in strings if text.encode() in stored_bytes]


@pytest.mark.parametrize("is_running", [True, False])
def test_erasure_removes_all_data_and_preserves_deduplication(relay, upstream, is_running):
    small = build_message("Diagnosis", "Secret finding\r\n", key="patient-77")
    large = build_message("Scan", "Secret image\r\n" + make_filler(300_000),
                          message_id="<scan-9@x>")
    relay.run("approve", relay.write_file("small.eml", small), "--to", ADA, "--reason", "Lovelace")
    send_until_status("sent", relay, upstream, small)
    relay.send(large, "ADA@Example.org")
    relay.send(small)
    relay.send(build_message("Reworded", key="patient-77"))
    relay.drain()
    upstream.add_rule("rcpt", f"550 5.1.1 <{ADA}> is unknown here", recipient=ADA)
    relay.send(build_message("Bounced"))
    other = relay.send(build_message("Unrelated", to="nada@example.org.uk"), "nada@example.org.uk")
    relay.drain()
    strings = (f"<{ADA}", f'"{ADA}', "diagnosis", "secret finding", "secret image", "patient-77",
               "scan-9@x", "reworded", "bounced", "lovelace")
    assert find_residual_strings(relay, *strings) == list(strings)
    if not is_running:
        relay.stop()

    report = relay.run_json("erase", ADA, "--reason", f"{ADA} asked", "--yes")[0]
    assert report == {"dry_run": False, "operations": 4, "shared": 0, "discarded": 1,
                      "mentions": 0, "events": 1, "rules": 0, "left": []}
    assert find_residual_strings(relay, *strings) == []
    assert ADA.encode() not in read_stored_bytes(relay).lower().replace(b"nada@example.org.uk", b"")
    assert list_body_files(relay) == []
    assert {event["reason"] for event in relay.list_events("erased")} == {"(erased) asked"}
    assert relay.show_operation(other.id).items() >= {"body_kept": True,
                                                      "subject": "Unrelated"}.items()
    assert relay.run_json("verify")[0]["erased"] > 8

    if not is_running:
        relay.start()
    assert [relay.send(message).disposition for message in (small, large)] == ["duplicate"] * 2
    relay.drain()
    assert upstream.count_copies() == 3


@pytest.mark.sqlite_only
def test_erase_requires_confirmation_and_dry_run_changes_nothing(relay, upstream):
    send_until_status("held", relay, upstream, build_message())
    before = relay.list_events()
    assert "--yes" in relay.run("erase", ADA, "--reason", "asked", status=1).stderr
    assert "--reason" in relay.run("erase", ADA, "--yes", status=2).stderr
    for invalid in ("ada", "@example.org", "Ada <ada@example.org>"):
        assert "bare address" in relay.run("erase", invalid, "--dry-run", status=2).stderr
    assert "1    still unsettled" in relay.run("erase", ADA, "--dry-run").stdout
    preview = relay.run_json("erase", ADA, "--dry-run")[0]
    assert relay.list_events() == before
    assert erase_address(relay) == {**preview, "dry_run": False}
    assert "nothing about" in relay.run("erase", ADA, "--reason", "again", "--yes").stdout


@pytest.mark.sqlite_only
def test_erase_fails_on_unused_data_directory(make_relay):
    result = make_relay(start=False).run("erase", ADA, "--reason", "asked", "--yes", status=1)
    assert "never been used" in result.stderr


def test_unsettled_mail_is_discarded_and_audited(relay, upstream):
    held = send_until_status("held", relay, upstream, build_message("Held"))
    relay.run("pause")
    queued = relay.send(build_message("Queued")).id
    assert erase_address(relay)["discarded"] == 2
    relay.run("resume")
    assert {operation["status"] for operation in relay.drain()} == {"discarded"}
    assert upstream.count_copies() == 1
    assert {event["id"] for event in relay.list_events("discarded")} == {held, queued}
    assert relay.run_json("status")[0]["counts"].items() >= {"discarded": 2, "held": 0}.items()


def test_shared_unsettled_operation_is_skipped_until_delivered(relay, upstream):
    relay.run("pause")
    message = build_message("Minutes", to=[ADA, BOB])
    shared = relay.send(message, [ADA, BOB]).id
    before = relay.list_events()
    assert erase_address(relay, status=1)["left"] == [shared]
    assert relay.list_events() == before

    relay.run("resume")
    relay.drain()
    assert upstream.messages[0].data.endswith(message)
    assert erase_address(relay).items() >= {"operations": 1, "shared": 1, "left": []}.items()
    assert get_states(relay.show_operation(shared)) == {"": "sent", BOB: "sent"}
    assert find_residual_strings(relay, ADA, "minutes") == []
    assert relay.send(message, [ADA, BOB]).disposition == "duplicate"
    assert erase_address(relay, BOB)["operations"] == 1


def test_in_flight_operation_is_skipped(relay, upstream):
    sending = send_until_status("sending", relay, upstream, build_message())
    assert sending in relay.run("erase", ADA, "--reason", "asked", "--yes", status=1).stderr
    upstream.clear_rules()
    relay.drain()
    erase_address(relay)
    assert find_residual_strings(relay, ADA) == []


def test_other_operations_lose_only_fields_that_mention_address(relay, upstream):
    encoded = base64.b64encode(f"Write to {ADA}.".encode()) + b"\r\n"
    text = base64.b64encode(f"Über {ADA}".encode()).decode()
    in_cc, in_body, in_subject = (relay.send(message, BOB).id for message in (
        build_message("Copy", to=BOB, headers={"Cc": ADA}),
        build_message("Encoded", encoded, to=BOB, headers={"Content-Transfer-Encoding": "base64"}),
        build_message(f"=?utf-8?b?{text}?=", to=BOB)))
    from_address = relay.send(build_message("From her", to=BOB), BOB, ADA).id
    relay.drain()
    relay.run("pause", "--reason", f"Complaint from\n{ADA}")
    assert erase_address(relay).items() >= {"operations": 1, "mentions": 3}.items()
    assert find_residual_strings(relay, ADA, encoded.decode().strip().lower(), text.lower(),
                                 "from her") == []
    assert [relay.show_operation(operation_id)["subject"]
            for operation_id in (in_cc, in_body, in_subject, from_address)] == [
        "Copy", "Encoded", "", ""]
    assert relay.show_operation(in_cc).items() >= {"verdict": "accepted once",
                                                   "body_kept": False}.items()


@pytest.mark.sqlite_only
def test_address_in_erasure_reason_can_be_erased(relay, upstream):
    send_until_status("sent", relay, upstream, build_message())
    relay.run("erase", ADA, "--reason", f"her guardian {BOB} asked", "--yes")
    assert erase_address(relay, BOB)["events"] == 1
    assert find_residual_strings(relay, ADA, BOB) == []


def test_unused_approval_is_voided_only_for_erased_address(make_relay, upstream):
    relay = make_relay(policy={"approval": "required"})
    message = build_message(to="list@example.org")
    relay.run("approve", relay.write_file("draft.eml", message), "--to", ADA, "--to", BOB,
              "--reason", "checked")
    erase_address(relay)
    assert [relay.send(message, to).disposition for to in (ADA, BOB)] == ["held", "queued"]


def test_pending_alert_is_sent_without_erased_data(make_relay, upstream, make_http_server):
    receiver = make_http_server(lambda request: HttpResponse(503))
    relay = make_relay(alerts=[{"url": receiver.url, "gather": "0s"}])
    send_until_status("held", relay, upstream, build_message("Diagnosis"))
    receiver.wait_for_requests()
    erase_address(relay)
    assert find_residual_strings(relay, ADA, "diagnosis") == []
    wait_until(lambda: any(request.json["event"] == "held" and not request.json["items"]
                           for request in list(receiver.requests)), "the rebuilt alert")
    assert find_residual_strings(relay, ADA, "diagnosis") == []


def test_no_residual_data_after_page_splits_and_merges(relay, upstream):
    relay.run("pause")
    relay.stop()
    query_scalar(relay, "UPDATE head SET operation = 700")
    with relay.start().connect() as client:
        for number in range(420):
            to = ADA if number % 3 else f"reader{number}@example.org"
            client.send(build_message(f"Notice {number}", to=to), to)
        client.quit()
    relay.run("discard", "--status", "queued", "--reason", "a long reason " * 9, "--yes")
    size_query = "SELECT sum(length(bits)) FROM search_filters WHERE slot < 1099511627776"
    before = wait_until(lambda: query_scalar(relay, size_query), "the search index")
    assert erase_address(relay)["operations"] == 280
    assert find_residual_strings(relay, ADA) == []
    assert query_scalar(relay, size_query) < before * 0.9
    assert len(relay.list_operations("--to", "reader3@example.org")) == 1
    if "ledger" not in relay.settings:
        assert query_scalar(relay, "PRAGMA integrity_check") == "ok"


def test_erase_report_and_list_show_erased_fields(relay, upstream):
    send_until_status("sent", relay, upstream, build_message())
    report = relay.run("erase", ADA, "--reason", "asked", "--yes").stdout
    assert "1  message to or from them" in report
    assert ("PostgreSQL" in report) == ("ledger" in relay.settings)
    assert relay.run("list").stdout.split()[-2:] == ["(erased)", "(erased)"]
