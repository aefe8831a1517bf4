"""Message templates. The load generator replaces the placeholders in each message."""

import email.message
import email.policy
import json
import random

NUMBER_PLACEHOLDER = "#" * 10
RECIPIENT_PLACEHOLDER = "%" * 10
RANDOM_PLACEHOLDER = "^" * 10 + "-" + "~" * 10  # 80 bits in hexadecimal.

_WORDS = ("your order invoice payment is was due thank you for the of and we have received account"
          " balance total delivery address please contact us by before März café 120.00 EUR"
          ).split()


def _generate_sentences(rng, size):
    sentences = []
    while size > 0:
        words = rng.choices(_WORDS, k=rng.randint(5, 11))
        sentences.append(" ".join(words).capitalize() + ".")
        size -= len(sentences[-1])
    return sentences


def _generate_html(rng, size):
    row = '<tr><td style="padding:8px;font-family:Helvetica,sans-serif" align="left">{}</td></tr>'
    rows = "\n".join(row.format(sentence) for sentence in _generate_sentences(rng, size * 3 // 10))
    return f"<html><body><table>\n{rows}\n</table></body></html>\n"


def build_template(text=0, html=0, attachment=0, keyed=False, random_id=False):
    """Returns a dot-stuffed, terminated message whose parts have about these sizes in bytes."""
    rng = random.Random(text + html + attachment)
    message = email.message.EmailMessage(email.policy.SMTP)
    message["From"] = "Billing <billing@example.com>"
    message["To"] = f"customer-{RECIPIENT_PLACEHOLDER}@example.org"
    message["Subject"] = f"Invoice {NUMBER_PLACEHOLDER} is ready"
    message["Date"] = "Sat, 02 Jan 2027 12:00:00 +0000"
    message["Message-ID"] = (f"<{RANDOM_PLACEHOLDER}@app.example.com>" if random_id
                             else f"<invoice-{NUMBER_PLACEHOLDER}@example.com>")
    message["X-Bench-Number"] = NUMBER_PLACEHOLDER
    if keyed:
        message["Idempotency-Key"] = f"invoice-{NUMBER_PLACEHOLDER}"
    lines = [f"Invoice {NUMBER_PLACEHOLDER}", *_generate_sentences(rng, text)]
    message.set_content("\n".join(lines), cte="quoted-printable")
    if html:
        message.add_alternative(_generate_html(rng, html), subtype="html", cte="quoted-printable")
    if attachment:
        message.add_attachment(rng.randbytes(attachment * 57 // 78), "application", "pdf",
                               filename="invoice.pdf")
    return message.as_bytes().replace(b"\r\n.", b"\r\n..") + b".\r\n"


def build_http_template(token, **mail):
    """Returns a POST /emails request whose JSON has the content of build_template(**mail)."""
    message = email.message_from_bytes(build_template(**mail).removesuffix(b".\r\n"),
                                       policy=email.policy.default)
    body = json.dumps({
        **{name: message[name] for name in ("from", "to", "subject")},
        "headers": {name: message[name] for name in ("Message-ID", "X-Bench-Number")},
        "text": message.get_body(("plain",)).get_content(),
        "html": message.get_body(("html",)).get_content()}, ensure_ascii=False).encode()
    return (f"POST /api/v1/emails HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            ).encode() + body


SMALL = {"text": 900, "html": 2400}
NEWSLETTER = {"text": 4000, "html": 105_000}
ATTACHMENT = {"text": 900, "attachment": 5_000_000}
