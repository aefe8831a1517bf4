"""Submissions after a conflict, a failure or a discard."""

import pytest

from support import build_message, build_rich_message, get_states, send_until_status
from support.messages import make_random_filler
from support.tables import query_scalar

ADA, BOB = "ada@example.org", "bob@example.org"
KEY = {"key": "invoice-1042"}


def list_subjects(upstream):
    return sorted(message.subject for message in upstream.messages)


@pytest.mark.parametrize("status, expected", [
    ("sent", "was sent at 2"), ("held", "is held (unknown)"), ("queued", "is queued"),
    ("discarded", "was discarded at 2")])
def test_conflict_reply_reports_the_status_of_the_original(relay, upstream, status, expected):
    first = send_until_status(status, relay, upstream, build_message("One", **KEY))
    reply = relay.send(build_message("Two", **KEY))

    assert reply.code == 554 and first in reply.text and expected in reply.text


@pytest.mark.parametrize("name, expected", [
    ("invoice.bin", '"invoice.bin"'), ("März.bin", '"M??rz.bin"'), ("é" * 200, '"????')])
def test_conflict_reply_names_the_attachment_in_ascii(relay, name, expected):
    for content in (b"100", b"900"):
        reply = relay.send(
            build_rich_message(attachments={"terms.bin": b"terms", name: content}, **KEY))

    assert reply.code == 554 and f"attachment {expected}" in reply.text
    assert "terms" not in reply.text and len(reply.text) < 500


def test_on_conflict_suppress_keeps_the_first_version(make_relay, upstream):
    relay = make_relay(policy={"on_conflict": "suppress"})
    first, second = (relay.send(build_message(subject, **KEY)) for subject in ("One", "Two"))
    for_new_recipient = relay.send(build_message("Two", **KEY), BOB)

    relay.drain()
    assert (second.disposition, second.id) == ("duplicate", first.id)
    assert [(event["match"], event["differences"])
            for event in relay.list_events("duplicate")] == [("conflict", "subject")]
    assert (for_new_recipient.disposition, for_new_recipient.reason) == ("held", "conflict")
    assert list_subjects(upstream) == ["One"]


def test_reused_message_id_is_sent_and_flagged(relay, upstream):
    contents = [("Welcome", "Hello"), *[("Receipt", f"{amount} EUR") for amount in range(12)]]
    dispositions = [relay.send(build_message(*content, message_id="systemmessage")).disposition
                    for content in [*contents, contents[-1]]]

    assert [operation["lookalike"] for operation in relay.drain()] == [True] * 12 + [False]
    assert dispositions == ["queued"] * 13 + ["duplicate"]
    assert upstream.count_copies() == 13


@pytest.mark.parametrize("first_recipients, expected_code", [(["typo@example.org"], 250),
                                                             (["typo@example.org", BOB], 554)])
def test_key_is_free_only_if_every_recipient_failed(relay, upstream, first_recipients,
                                                    expected_code):
    upstream.add_rule("rcpt", "550 5.1.1 No such user")
    relay.send(build_message(to=first_recipients, **KEY), first_recipients)
    relay.drain()

    assert relay.send(build_message(to=ADA, **KEY), ADA).code == expected_code
    relay.drain()
    assert upstream.count_copies(ADA) == (expected_code == 250)


def test_corrected_content_supersedes_the_failure_and_reserves_the_key(relay, upstream):
    failed = send_until_status("failed", relay, upstream, build_message("One", **KEY))
    replies = [relay.send(build_message(subject, **KEY)) for subject in ("Two", "One")]

    relay.drain()
    assert [reply.code for reply in replies] == [250, 554]
    assert get_states(relay.show_operation(failed)) == {ADA: "failed/superseded"}
    assert list_subjects(upstream) == ["Two"]


@pytest.mark.parametrize("fields", [KEY, {"headers": {"X-Approved-Hash": "sha256:" + "0" * 64}}],
                         ids=["conflict", "mismatch"])
def test_retries_of_a_rejected_message_are_stored_once(relay, upstream, fields):
    relay.send(build_message("One", **KEY))
    body = make_random_filler(200_000)
    replies = [relay.send(build_message("Two", body, **fields)) for _ in range(5)]

    rejected, _ = relay.drain()
    assert all(reply.code == 554 and reply.text.endswith(rejected["id"]) for reply in replies)
    assert rejected["repeats"] == 4
    stored_file_count = len(list(relay.data_dir.glob("bodies/*")))
    stored_file_count += query_scalar(relay, "SELECT count(DISTINCT file) FROM body_parts")
    assert stored_file_count == 1

    relay.run("release", rejected["id"], "--reason", "The correction is intended")
    relay.drain()
    assert list_subjects(upstream) == ["One", "Two"]


def discard_queued_mail(relay, message):
    """Follows "Stopping a runaway client" in docs/reviewing.md. Returns the operation's id."""
    relay.run("pause", "--client", "local")
    reply = relay.send(message)
    relay.run("discard", "--client", "local", "--status", "queued", "--reason", "Runaway", "--yes")
    relay.run("resume", "--client", "local")
    return reply.id


@pytest.mark.parametrize("identity, subject, reason", [
    (KEY, "One", "resubmitted"), (KEY, "Corrected", "resubmitted"),
    ({"message_id": "<invoice@example.com>"}, "One", "resubmitted"), ({}, "One", "lookalike")])
def test_rerun_of_discarded_mail_is_held_until_released(make_relay, upstream, identity, subject,
                                                        reason):
    relay = make_relay(policy={"lookalikes": "suppress"})
    discard_queued_mail(relay, build_message("One", **identity))
    rerun, retry = (relay.send(build_message(subject, **identity)) for _ in range(2))
    assert (rerun.disposition, rerun.reason) == ("held", reason)
    assert (retry.disposition, retry.id) == ("duplicate", rerun.id)

    relay.run("release", "--client", "local", "--held-for", reason, "--reason", "Fixed", "--yes")
    relay.drain()
    assert list_subjects(upstream) == [subject]


def test_discarded_mail_can_be_released_and_then_suppresses_repeats(relay, upstream):
    discarded = discard_queued_mail(relay, build_message(**KEY))
    assert [item["action"] for item in relay.show_operation(discarded)["decisions"]] == ["release"]
    relay.run("release", discarded, "--status", "held", "--reason", "Needed", status=1)
    relay.run("release", "--client", "local", "--status", "discarded", "--reason", "Undo", "--yes")
    repeat = relay.send(build_message(**KEY))

    relay.drain()
    assert (repeat.disposition, repeat.id) == ("duplicate", discarded)
    assert upstream.count_copies() == 1


def test_discarded_mail_cannot_be_released_after_its_body_is_pruned(make_relay, upstream):
    relay = make_relay(retention={"bodies": "1ms"})
    discarded = discard_queued_mail(relay, build_message(**KEY))
    relay.run("prune")
    result = relay.run("release", discarded, "--reason", "Needed", status=1)

    assert "no longer kept" in result.stdout + result.stderr
    assert upstream.count_copies() == 0


def test_release_of_held_recipients_leaves_a_discarded_one_discarded(make_relay, upstream):
    relay = make_relay(policy={"approval": "required"})
    draft = relay.send(build_message(), [ADA, BOB])
    relay.run("discard", draft.id, "--recipient", BOB, "--reason", "Wrong recipient")
    relay.run("release", draft.id, "--reason", "Reviewed")

    relay.drain()
    assert (upstream.count_copies(ADA), upstream.count_copies(BOB)) == (1, 0)
