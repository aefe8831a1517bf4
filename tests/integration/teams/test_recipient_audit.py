"""`log --to` and `export`: what was sent to one customer, and whether it arrived."""

import base64
import csv
import io
import json

import pytest

from support import build_message, wait_until
from support.api import make_api_client
from support.http_submission import make_email
from support.tables import query_scalar

CUSTOMER = "ada@example.org"
OTHER = "bob@example.net"


@pytest.fixture
def history(relay):
    """Sends four messages, and returns their ids by subject."""
    recipients = {"Shared": [CUSTOMER, OTHER], "=Bounced": [CUSTOMER], "Unreported": [CUSTOMER],
                  f"About {CUSTOMER}": [OTHER]}
    ids = {subject: relay.send(build_message(subject, to=to), to=to).id
           for subject, to in recipients.items()}
    relay.drain()
    api = make_api_client(relay, "reviewer")
    for subject, recipient, kind in [("Shared", OTHER, "bounced"),
                                     ("Shared", CUSTOMER, "delivered"),
                                     ("=Bounced", CUSTOMER, "bounced")]:
        api.post("evidence", attempt=f"{ids[subject]}.1", recipient=recipient, delivery=kind,
                 evidence=f"{kind} for {recipient}")
    return ids


def parse_csv(output):
    return list(csv.DictReader(io.StringIO(output.decode("utf-8-sig"))))


def test_log_to_lists_only_events_about_the_recipient(relay, history):
    for operation in history.values():
        relay.run("note", operation, f"Is this for {CUSTOMER}?")
    relay.run("approve", "sha256:" + "0" * 64, "--to", CUSTOMER, "--reason", "Checked")
    expected = [(history[subject], event) for subject, events in {
        "Shared": "queued attempt delivery noted", "=Bounced": "queued attempt delivery noted",
        "Unreported": "queued attempt noted"}.items() for event in events.split()]
    for pattern in (CUSTOMER.upper(), "@example.org", "ada"):
        events = relay.run_json("log", "--to", pattern)
        assert events.pop()["event"] == "approved"
        assert sorted((event["id"], event["event"]) for event in events) == sorted(expected)
    page = make_api_client(relay, "auditor").get("events", to=CUSTOMER, event="delivery", limit=1)
    assert [event["kind"] for event in page["items"]] == ["delivered"] and page["cursor"]
    assert relay.run_json("log", "--to", "da@example.org") == []


def test_log_to_finds_the_same_events_in_indexed_blocks(relay):
    def add_filler_events(name):
        """Writes 1,600 events, most of them for duplicates."""
        emails = [make_email(to=f"{name}{index}@example.com", text="Filler",
                             headers={"Idempotency-Key": f"{name}{index}"}) for index in range(100)]
        for _ in range(16):
            assert api.request("POST", "emails/batch", emails).status == 200

    relay.run("pause")
    api = make_api_client(relay, "submitter", "local")
    message = build_message(key="first")
    add_filler_events("a")
    first = relay.send(message, to=[OTHER, CUSTOMER]).id
    add_filler_events("b")
    relay.run("approve", "sha256:" + "0" * 64, "--to", CUSTOMER, "--reason", "Checked")
    add_filler_events("c")
    relay.run("note", first, "Late")
    relay.send(message, to=CUSTOMER)
    second = relay.send(build_message("Second"), to=CUSTOMER).id
    add_filler_events("d")
    wait_until(lambda: query_scalar(relay, "SELECT count(*) FROM search_blocks") >= 6, "the index")
    expected = [(first, "queued"), (None, "approved"), (first, "noted"), (first, "duplicate"),
                (second, "queued")]
    for pattern in (CUSTOMER, "@example.org", "ada"):
        for limit in (0, 4):
            events = relay.run_json("log", "--to", pattern, "--limit", limit)
            assert [(event["id"], event["event"]) for event in events] == expected[-limit:]


def test_csv_export_has_each_delivery_to_the_recipient(relay, history):
    output = relay.run("export", "--to", CUSTOMER, "--since", "30d", "--csv").output
    assert [(row["subject"], row["to"], row["verdict"], row["delivery"], row["delivery_detail"])
            for row in parse_csv(output)] == [
        ("Unreported", CUSTOMER, "accepted once", "", ""),
        ("'=Bounced", CUSTOMER, "accepted once", "bounced", f"bounced for {CUSTOMER}"),
        ("Shared", CUSTOMER, "accepted once", "delivered", f"delivered for {CUSTOMER}")]
    assert OTHER.encode() not in output
    api = make_api_client(relay, "auditor")
    download = api.request("GET", f"export.csv?to={CUSTOMER}").body
    assert [row["id"] for row in parse_csv(download)] == [row["id"] for row in parse_csv(output)]
    assert parse_csv(relay.run("export", "--until", "30d", "--csv").output) == []
    assert "csv" in api.get("export", 400, csv="true")["error"]


def test_json_export_reads_messages_only_on_request(relay, history):
    api = make_api_client(relay, "auditor")
    export = api.get("export", to=CUSTOMER)
    assert [bundle["message_base64"] for bundle in export["operations"]] == [None] * 3
    assert relay.list_events("body-read") == []
    assert api.get("export", to="nobody@example.org") == {"operations": [], "count": 0}

    [bundle] = json.loads(relay.run("export", "shared", "--messages").output)["operations"]
    assert b"Subject: Shared" in base64.b64decode(bundle["message_base64"])
    assert [event["id"] for event in relay.list_events("body-read")] == [history["Shared"]]
