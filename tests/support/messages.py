"""Builders for messages, as bytes with CRLF line endings."""

import base64
import email.message
import email.parser
import email.policy
import email.utils
import random
import uuid

SENDER = "app@example.com"
RECIPIENT = "ada@example.org"

_GENERATE_ID = object()


def make_message_id():
    """Returns a unique Message-ID that the relay classifies as application-chosen."""
    return f"<message-{uuid.uuid4().hex}@example.com>"


def parse_headers(message):
    """Returns the top-level headers of `message`, decoded by Python's email package."""
    header_block = message.partition(b"\r\n\r\n")[0]
    return email.parser.BytesHeaderParser(policy=email.policy.default).parsebytes(header_block)


def make_filler(size):
    """Returns about `size` bytes of text in 80-byte lines."""
    return ("x" * 78 + "\r\n") * (size // 80)


def make_random_filler(size):
    """Like make_filler(), but the ledger cannot compress it. Equal sizes give equal text."""
    text = base64.b64encode(random.Random(size).randbytes(size)).decode()
    return "".join(text[start:start + 78] + "\r\n" for start in range(0, size // 80 * 78, 78))


def _build_header_fields(subject, sender, to, message_id, key, headers):
    fields = {
        "From": sender,
        "To": to if to is None or isinstance(to, str) else ",\r\n ".join(to),
        "Subject": subject,
        "Date": email.utils.formatdate(),
        "Message-ID": make_message_id() if message_id is _GENERATE_ID else message_id,
        "Idempotency-Key": key,
        **(headers or {}),
    }
    return {name: value for name, value in fields.items() if value is not None}


def build_message(subject="Invoice 1042", body="Your invoice is ready.\r\n", *, sender=SENDER,
                  to=RECIPIENT, message_id=_GENERATE_ID, key=None, headers=None):
    """Returns a single-part, unencoded message. `body` is str or bytes; `to` may be a list.

    Each call generates a Message-ID unless `message_id` is given. `headers` adds or overrides
    fields, and a value of None omits the field, as in `message_id=None`.
    """
    fields = _build_header_fields(subject, sender, to, message_id, key, headers)
    header_block = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return header_block.encode() + b"\r\n" + (body.encode() if isinstance(body, str) else body)


def build_rich_message(subject="Invoice 1042", body="Your invoice is ready.\n", *, html=None,
                       attachments=None, sender=SENDER, to=RECIPIENT, message_id=_GENERATE_ID,
                       key=None, headers=None):
    """Returns a MIME message with random boundaries. `attachments` maps file names to bytes."""
    message = email.message.EmailMessage(email.policy.SMTP)
    for name, value in _build_header_fields(subject, sender, to, message_id, key, headers).items():
        message[name] = value.replace("\r\n", "")
    message.set_content(body)
    if html is not None:
        message.add_alternative(html, subtype="html")
    for name, content in (attachments or {}).items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message.as_bytes()
