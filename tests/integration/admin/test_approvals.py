"""An approval permits one delivery of one content hash to each listed recipient."""

import concurrent.futures

import pytest

from support import CLOSE, Stall, build_message, build_rich_message, sleep_past_window, wait_until
from support.api import make_api_client
from support.resource_usage import get_cpu_seconds

ADA = "ada@example.org"


@pytest.fixture
def relay(make_relay):
    return make_relay(policy={"approval": "required", "lookalikes": "send"})


def build_offer(amount="100", terms=b"terms", **options):
    return build_rich_message("Offer", f"We pay {amount}.\n", attachments={"terms.pdf": terms},
                              **options)


def approve_message(relay, message, *options):
    path = relay.write_file("approved.eml", message.replace(b"\r\n", b"\n"))
    return relay.run_json("approve", path, "--to", ADA, "--reason", "ticket 7", *options)[0]


def test_concurrent_submissions_consume_one_approval_once(relay, upstream):
    approve_message(relay, build_offer())
    with concurrent.futures.ThreadPoolExecutor(20) as workers:
        replies = list(workers.map(relay.send, [build_offer() for _ in range(20)]))
    relay.drain()
    assert [reply.disposition for reply in replies].count("queued") == 1
    assert upstream.count_copies() == 1
    assert relay.run_json("approvals")[0]["state"] == "used"


def test_approval_does_not_cover_changed_body_attachment_or_recipient(relay, upstream):
    approve_message(relay, build_offer())
    assert relay.send(build_offer(amount="900")).reason == "unapproved"
    assert relay.send(build_offer(terms=b"terms!")).reason == "unapproved"
    assert relay.send(build_offer(), to="eve@example.org").reason == "unapproved"
    assert relay.run_json("approvals")[0]["state"] == "open"

    sent = relay.send(build_offer(), to=ADA.upper()).id
    relay.drain()
    assert upstream.count_copies() == 1
    assert relay.show_operation(sent)["approvals"][0]["reason"] == "ticket 7"


def test_expired_approval_holds_message(relay, upstream):
    approve_message(relay, build_offer(), "--expires", "20ms")
    sleep_past_window(40)
    assert relay.send(build_offer()).reason == "unapproved"
    relay.drain()
    assert upstream.count_copies() == 0
    assert relay.run_json("approvals")[0]["state"] == "expired"


def test_held_draft_is_sent_after_approval_by_file_id_or_release(relay, upstream):
    drafts = [relay.send(build_message(f"Draft {n}")).id for n in range(3)]
    assert f"sendonce show {drafts[0][:8]} --raw" in relay.run("show", drafts[0]).stdout
    assert approve_message(relay, build_message("Draft 0"))["released"] == 1
    relay.run("approve", drafts[1][:8], "--reason", "read it")
    relay.run("release", drafts[2], "--reason", "read it too")
    relay.drain()
    assert upstream.count_copies() == 3
    assert len(relay.list_events("approved")) == 3
    assert "not waiting" in relay.run("approve", drafts[1], "--reason", "x", status=1).stderr


def test_offline_approval_covers_each_recipient_once(relay, upstream):
    relay.stop()
    path = relay.write_file("offer.eml", build_offer())
    result = relay.run("approve", path, "--to", ADA, "Bo <bo@example.org>", "--reason", "both")
    assert result.stdout.split()[0] == relay.run("hash", path).stdout.split()[0]
    relay.start()
    for to in (ADA, ADA, "bo@example.org"):
        relay.send(build_offer(), to=to)
    relay.drain()
    assert (upstream.count_copies(ADA), upstream.count_copies("bo@example.org")) == (1, 1)


def test_invalid_approve_options_are_rejected(relay):
    path = relay.write_file("offer.eml", build_offer())
    for options, status, expected_error in [
        (["--reason", "x"], 2, "--to is required"),
        (["--to", ADA], 2, "--reason is required"),
        (["--to", "ada", "--reason", "x"], 2, "whole addresses"),
        (["--to", ADA, "--reason", "x", "--expires", "7"], 2, "--expires must be a duration"),
        (["--to", ADA, "--reason", "x", "--client", "nobody"], 1, "no client is named"),
    ]:
        assert expected_error in relay.run("approve", path, *options, status=status).stderr
    assert relay.run_json("approvals") == []


def test_approval_cpu_time_is_bounded_for_1000_recipients(relay, upstream):
    recipients = [f"reader{index}@example.org" for index in range(1000)]
    first, second = (relay.send(build_message(key=key), to=recipients).id for key in "ab")
    path = relay.write_file("approved.eml", build_message())
    before = get_cpu_seconds(relay)
    relay.run("approve", path, *(f"--to={item}" for item in recipients), "--reason", "ticket 7")
    relay.drain()
    assert get_cpu_seconds(relay) - before < 1
    assert [relay.show_operation(draft)["status"] for draft in (first, second)] == ["sent", "held"]
    assert upstream.count_copies() == 1000


def test_approval_by_id_releases_only_that_draft(relay, upstream):
    recipients = [ADA, "bo@example.org"]
    older, newer = [relay.send(build_offer(key=key), to=recipients).id
                    for key in ("older", "newer")]
    relay.run("approve", newer, "--to", ADA.upper(), "--reason", "this one")
    for to in (ADA, "eve@example.org"):
        result = relay.run("approve", newer, "--to", to, "--reason", "again", status=1)
        assert "not waiting" in result.stderr
    relay.drain()
    assert [mail.data.count(newer.encode()) > 0 for mail in upstream.messages] == [True]
    assert {recipient["status"]
            for recipient in relay.show_operation(older)["recipients"]} == {"held"}
    assert [approval["state"] for approval in relay.run_json("approvals")] == ["used"]


def test_concurrent_approvals_of_one_draft_create_one_approval(relay, upstream):
    api = make_api_client(relay, "approver")
    request = ("POST", "approvals", {"id": relay.send(build_offer()).id, "reason": "fine"})
    with concurrent.futures.ThreadPoolExecutor(6) as approvers:
        responses = list(approvers.map(lambda _: api.request(*request), range(6)))
    assert sorted(response.status for response in responses) == [200] + [409] * 5
    assert relay.send(build_offer()).reason == "unapproved"
    relay.drain()
    assert upstream.count_copies() == 1


def test_withdrawal_voids_approval_and_holds_queued_mail(relay, upstream):
    approval_id = approve_message(relay, build_offer(), "--to", "bo@example.org")["approval"]
    relay.run("pause")
    queued = relay.send(build_offer()).id
    result = make_api_client(relay, "approver").post(f"approvals/{approval_id}/withdraw",
                                                     reason="wrong price")
    assert (result["state"], result["held"], result["sending"]) == ("withdrawn", 1, 0)
    relay.run("resume")
    assert relay.send(build_offer(), to="bo@example.org").reason == "unapproved"
    assert {operation["reason"] for operation in relay.drain()} == {"unapproved"}
    assert upstream.count_copies() == 0

    assert "withdrawn by token:approver" in relay.run("show", queued).stdout
    [event] = relay.list_events("withdrawn")
    assert (event["approval"], event["reason"]) == (approval_id, "wrong price")
    assert "already withdrawn" in relay.run("withdraw", approval_id, "--reason", "x",
                                            status=1).stderr
    assert "no approval 999" in relay.run("withdraw", 999, "--reason", "x", status=1).stderr
    approve_message(relay, build_offer())
    relay.drain()
    assert upstream.count_copies() == 1


@pytest.mark.parametrize("stage, final_action, reason", [
    ("rcpt", "451 4.3.0 Later", "unapproved"), ("dot", CLOSE, "unknown"),
    ("rcpt", None, "unapproved")], ids=["deferred", "reply lost", "relay killed"])
def test_in_flight_attempt_is_not_retried_after_withdrawal(
        make_relay, upstream, stage, final_action, reason):
    relay = make_relay(policy={"approval": "required"},
                       upstream={"idempotency": {"header": "Resend-Idempotency-Key"}})
    stall = upstream.add_stall(stage)
    approval_id = approve_message(relay, build_offer())["approval"]
    operation = relay.send(build_offer()).id
    stall.wait()
    relay.run("withdraw", approval_id, "--reason", "wrong price")
    if final_action is None:
        relay.kill()
        relay.start()
    stall.release(final_action or CLOSE)
    assert [(item["status"], item["reason"]) for item in relay.drain()] == [("held", reason)]
    assert upstream.count_copies() == (reason == "unknown")
    assert relay.list_events("held")[-1]["note"] == "its approval was withdrawn"
    relay.run("release", operation, "--reason", "right after all")
    relay.wait_for_status(operation, "sent")


def test_unattempted_job_is_held_when_requeued_after_withdrawal(relay, upstream):
    stall = upstream.add_stall("ehlo")
    approval_id = approve_message(relay, build_offer())["approval"]
    operation = relay.send(build_offer()).id
    stall.wait()
    assert relay.run_json("withdraw", approval_id, "--reason", "wrong price")[0]["sending"] == 1
    relay.run("pause")
    detail = relay.wait_for_status(operation, "held")
    assert (detail["reason"], detail["attempts"]) == ("unapproved", [])
    stall.release()
    relay.run("resume")
    relay.drain()
    assert upstream.count_copies() == 0


@pytest.mark.postgresql_only
def test_late_deferral_does_not_requeue_after_withdrawal(make_relay, upstream):
    settings = {"policy": {"approval": "required"}, "lease": "2s"}
    first = make_relay(**settings)
    stall = upstream.add_stall("dot")
    approval_id = approve_message(first, build_offer())["approval"]
    operation = first.send(build_offer()).id
    stall.wait()
    with first.freeze():
        second = make_relay(ledger=first.settings["ledger"], **settings)
        second.wait_for_status(operation, "held")
        second.run("withdraw", approval_id, "--reason", "wrong price")
        stall.release("451 4.3.0 Try later")
    wait_until(lambda: second.list_events("late-report"), "the late-report event")
    assert [(item["status"], item["reason"]) for item in second.drain()] \
        == [("held", "unapproved")]
    assert upstream.count_copies() == 0


def test_withdrawal_reports_in_flight_mail_and_forbids_reviewer_retry(relay, upstream):
    stall = Stall()
    upstream.add_rule("rcpt", stall)
    approval_id = approve_message(relay, build_offer())["approval"]
    operation = relay.send(build_offer()).id
    stall.wait()
    assert "being sent now" in relay.run("withdraw", approval_id, "--reason", "too late").stdout
    stall.release("550 5.1.1 Nobody")
    version = relay.wait_for_status(operation, "failed")["version"]
    reviewer = make_api_client(relay, "reviewer")
    reviewer.post(f"operations/{operation}/retry", 403, version=version, reason="x")
    assert relay.send(build_offer()).reason == "unapproved"
    assert upstream.count_copies() == 0
