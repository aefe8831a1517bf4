"""Erasure finds an address that is escaped, or embedded in another address."""

import pytest

from support import build_message
from support.stored_bytes import read_stored_bytes

ADDRESS = "ada.lovelace+news@example.org"
EMBEDDED = [
    "bounce+ada.lovelace+news=example.org@example.com",
    "list-return-42-Ada.Lovelace+news=EXAMPLE.org@example.com",
    "bounce-ada.lovelace+2Bnews=example.org+token@example.com",
    "SRS0=a1b2=7q=example.org=ada.lovelace+news@example.com",
    "SRS1=c3=example.net==a1b2=7q=example.org=ada.lovelace+news@example.com",
    "prvs=0123abcdef=ada.lovelace+news@example.org",
    "ada.lovelace+news%example.org@example.com",
    "ada.lovelace+news_at_example.org@example.com",
]
ESCAPED = [
    "https://example.com/unsubscribe?to=ada.lovelace%2Bnews%40example.org&list=1",
    "https://example.com/r?url=%2Fu%3Fto%3Dada%2Elovelace%252bnews%2540example%2Eorg%26list",
    "<p>ada.lovelace&#43;news&#x40;example.org</p>",
]
OTHER_PEOPLE = [
    "bounce+canada.lovelace+news=example.org@example.com",
    "bounce+not.ada.lovelace+news=example.org@example.com",
    "bounce+ada.lovelace+news=example.org.uk@example.com",
    "SRS0=a1b2=7q=mail.example.org=ada.lovelace+news@example.com",
    "SRS0=a1b2=7q=example.org=ada.lovelace+newsletter@example.com",
]


def erase(relay):
    relay.drain()
    return relay.run_json("erase", ADDRESS, "--reason", "Request 2041", "--yes")[0]


def assert_no_trace(relay):
    assert "lovelace" not in str([relay.list_operations(), relay.list_events()]).lower()
    assert b"lovelace" not in read_stored_bytes(relay).lower()


@pytest.mark.parametrize("to", [ADDRESS, "bob@example.org"])
def test_a_sender_that_embeds_the_address_is_erased(relay, to):
    for index, sender in enumerate(EMBEDDED):
        assert relay.send(build_message(f"Notice {index}", to=to), to, sender).code == 250
    erase(relay)
    assert [operation["from"] for operation in relay.list_operations()] == [""] * len(EMBEDDED)
    assert_no_trace(relay)


def test_a_recipient_or_body_that_encodes_the_address_is_erased(relay):
    for index, text in enumerate(ESCAPED):
        relay.send(build_message(f"Link {index}", f"{text}\r\n"))
    relay.send(build_message("Undeliverable"), EMBEDDED[0])
    assert erase(relay).items() >= {"operations": 1, "mentions": len(ESCAPED)}.items()
    assert_no_trace(relay)


def test_encodings_of_other_addresses_are_kept(relay):
    for index, sender in enumerate(OTHER_PEOPLE):
        relay.send(build_message(f"Notice {index}"), sender=sender)
    relay.send(build_message("Setting", "ada.lovelace+news=example.org is no address\r\n"))
    assert erase(relay).items() >= {"operations": 0, "mentions": 0, "events": 0}.items()
