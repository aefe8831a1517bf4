"""Derives each message from its number, so that the upstream can verify what it receives."""

import itertools
import json

from support import make_filler
from support.messages import make_random_filler
from support.messages import parse_headers

# Few addresses and one text, so that distinct messages differ only in their number.
ADDRESSES = [f"customer-{index}@example.org" for index in range(7)]
SMALL_BODY = make_filler(400).encode()
LARGE_BODY = make_random_filler(200_000).encode()

_unique_ids = itertools.count()


def get_recipients(number):
    count = 3 if number % 11 == 0 else 1
    return [ADDRESSES[(number + index) % len(ADDRESSES)] for index in range(count)]


def build_body(number, large_interval):
    filler = SMALL_BODY if (number + 1) % large_interval else LARGE_BODY
    return b"Invoice %d\r\n%b" % (number, filler)


def build_message(number, large_interval, has_stable_identity):
    """With `has_stable_identity`, odd numbers have a key and even ones a fixed Message-ID."""
    identity_headers = b"Message-ID: <try-%d@example.com>" % next(_unique_ids)
    if has_stable_identity and number % 2:
        identity_headers += b"\r\nIdempotency-Key: invoice-%d" % number
    elif has_stable_identity:
        identity_headers = b"Message-ID: <%d@example.com>" % number
    return b"From: app@example.com\r\nSubject: %d\r\n%b\r\n\r\n%b" % (
        number, identity_headers, build_body(number, large_interval))


def build_http_request(number, large_interval, has_stable_identity, as_json):
    """Returns the request target, the media type and the body."""
    message = build_message(number, large_interval, has_stable_identity)
    sender, recipients = f"app-{number}@example.com", get_recipients(number)
    if not as_json:
        return f"/api/v1/emails?from={sender}&to={','.join(recipients)}", "message/rfc822", message
    headers = dict(parse_headers(message))
    del headers["From"]
    return "/api/v1/emails", "application/json", json.dumps({
        "from": sender, "to": recipients, "subject": headers.pop("Subject"), "headers": headers,
        "text": build_body(number, large_interval).decode()}).encode()
