"""`reconcile.command`, lookup scheduling, and races between evidence and manual decisions."""

import json
import os

import pytest

from support import CLOSE, build_message, get_states, sleep_past_window, wait_until
from support.evidence import (IMMEDIATE_LOOKUP, MANUAL_LOOKUP, make_python_command,
                              send_with_lost_reply, wait_for_lookups)
from support.mocks.faulty_proxy import FaultyProxy
from support.resource_usage import get_cpu_seconds, is_running

RECIPIENTS = ["ada@example.org", "bob@example.org"]


def make_shell_command(script, *arguments):
    return ["sh", "-c", script, "sh", *map(str, arguments)]


@pytest.fixture
def make_command_relay(make_relay):
    def make(command, schedule=MANUAL_LOOKUP, **settings):
        return make_relay(upstream={"reconcile": {**schedule, "command": command}}, **settings)
    return make


def test_command_receives_attempt_without_relay_secrets_or_descriptors(
        make_command_relay, upstream):
    report_command = make_python_command(
        "import json, os, sys; print(json.dumps({'input': json.load(sys.stdin), 'word': "
        "sys.argv[1], 'open': os.listdir('/proc/self/fd'), 'names': list(os.environ), "
        "'leads': os.getpgrp() == os.getpid()}))", "$HOME; *")
    relay = make_command_relay(report_command, IMMEDIATE_LOOKUP,
                               environment={"SMTP_PASSWORD": "secret"})
    upstream.add_rule("rcpt", "550 5.1.1 Nobody", recipient=RECIPIENTS[1])
    upstream.add_rule("dot", CLOSE)
    operation = relay.send(build_message("$(reboot)", message_id=None, key="order-7"),
                           RECIPIENTS).id

    observed = json.loads(
        wait_until(lambda: relay.list_events("evidence"), "evidence")[0]["evidence"])
    assert observed["input"].items() >= {
        "id": f"{operation}.1", "operation": operation, "upstream": "main", "key": "order-7",
        "subject": "$(reboot)", "recipients": RECIPIENTS[:1], "from": "app@example.com",
        "message_id": upstream.messages[0].headers["Message-ID"]}.items()
    assert observed["word"] == "$HOME; *" and observed["leads"]
    assert len(
        observed["open"]) == 4, "expected only stdin, stdout, stderr and the listdir descriptor"
    assert "PATH" in observed["names"] and "SMTP_PASSWORD" not in observed["names"]
    assert get_states(relay.show_operation(operation)) == {RECIPIENTS[0]: "sent",
                                                           RECIPIENTS[1]: "failed/refused"}


def test_only_exit_status_0_with_valid_output_settles(make_command_relay, upstream):
    relay = make_command_relay(["false"])
    operation = send_with_lost_reply(relay, upstream)
    for command, result, note in [
        (make_shell_command("echo 'not in the log'; exit 1"), "not-found", "not in the log"),
        (make_shell_command("echo found; echo broken >&2; exit 3"), "error", "status 3: broken"),
        (make_shell_command("echo found; kill -9 $$"), "error", "signal 9"),
        (["no-such-program"], "error", "could not be run"),
        (["yes"], "error", "wrote more than"),
        (["echo", '{"recipients": "ada@example.org"}'], "error", "array of addresses"),
        (["echo", '{"recipients": ["bob@example.org"'], "error", "array of addresses"),
        (["echo", '{"recipients": []}'], "not-found", ""),
    ]:
        relay.reload(upstream={"reconcile": {"command": command}})
        [lookup] = relay.run_json("reconcile", operation, status=int(result == "error"))
        assert (lookup["result"], lookup["status"]) == (result, "held") and note in lookup["note"]
    assert len(relay.list_events("lookup")) == 8
    assert upstream.count_copies() == 1 and not relay.list_events("evidence")


def test_evidence_settles_only_listed_recipients(make_command_relay, upstream):
    output = {"recipients": ["BOB@example.org", "eve@example.org"], "evidence": "one of two"}
    relay = make_command_relay(["echo", json.dumps(output)])
    operation = send_with_lost_reply(relay, upstream, RECIPIENTS)
    relay.run("reconcile")
    assert get_states(relay.show_operation(operation)) == {RECIPIENTS[0]: "held/unknown",
                                                           RECIPIENTS[1]: "sent"}
    assert [(item["evidence"], item["recipients"]) for item in relay.list_events("evidence")] == [
        ("one of two", RECIPIENTS[1:])]


@pytest.mark.sqlite_only
def test_evidence_cpu_time_is_bounded_for_2000_recipients(make_command_relay, upstream):
    recipients = [f"reader{number}@example.org" for number in range(2000)]
    relay = make_command_relay(
        ["echo", json.dumps({"recipients": recipients[1:], "evidence": "a"})])
    relay.reload(upstream={"recipients": 2000}, limits={"recipients": 2000})
    operation = send_with_lost_reply(relay, upstream, recipients)
    before = get_cpu_seconds(relay)
    relay.run("reconcile")
    assert get_cpu_seconds(relay) - before < 1
    assert list(get_states(
        relay.show_operation(operation)).values()) == ["held/unknown"] + ["sent"] * 1999


@pytest.mark.sqlite_only
def test_timed_out_command_is_killed_with_its_children(make_command_relay, upstream, tmp_path):
    relay = make_command_relay(make_shell_command('sleep 600 & echo $! >> "$1"; wait',
                                                  tmp_path / "pids"),
                               {**IMMEDIATE_LOOKUP, "timeout": "300ms"})
    operation = send_with_lost_reply(relay, upstream)
    wait_until(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text(), "a child")
    child = (tmp_path / "pids").read_text().split()[0]
    assert "did not finish within 300ms" in wait_for_lookups(relay, operation)[0]["note"]
    wait_until(lambda: not is_running(child), "the command's child to end")
    assert relay.show_operation(operation)["status"] == "held"


def test_stalled_command_does_not_delay_delivery_or_shutdown(
        make_command_relay, upstream, tmp_path):
    pid = tmp_path / "pid"
    relay = make_command_relay(make_shell_command('echo $$ > "$1"; exec sleep 600', pid),
                               {**IMMEDIATE_LOOKUP, "timeout": "10m"})
    send_with_lost_reply(relay, upstream)
    process = wait_until(lambda: pid.exists() and pid.read_text().strip(), "the command to start")
    relay.wait_for_status(relay.send(build_message("Next")).id, "sent")
    relay.stop()
    assert not is_running(process)


def test_lookups_stop_at_give_up_or_decision_and_hold_remains(make_command_relay, upstream):
    relay = make_command_relay(["false"])
    old = send_with_lost_reply(relay, upstream, subject="Old")
    decided = send_with_lost_reply(relay, upstream, subject="Decided")
    relay.run("discard", decided, "--reason", "It is not needed")
    sleep_past_window(100)
    relay.reload(upstream={"reconcile": {**IMMEDIATE_LOOKUP, "give_up": "100ms"}})
    wait_for_lookups(relay, old)
    wait_for_lookups(relay, send_with_lost_reply(relay, upstream, subject="Later"))
    relay.reload(upstream={"reconcile": {"give_up": "1d"}})
    relay.wait_for_status(relay.send(build_message("Fine")).id, "sent")
    wait_for_lookups(relay, send_with_lost_reply(relay, upstream, subject="Latest"), 3)
    assert len(relay.list_events("lookup", old)) == 1
    assert relay.list_events("lookup", decided) == []
    assert relay.show_operation(old)["status"] == "held"


@pytest.fixture
def pending_lookup(make_command_relay, upstream, tmp_path):
    """Yields a relay, a held operation with a blocked lookup, and a function that unblocks it."""
    fifo = tmp_path / "gate"
    os.mkfifo(fifo)
    relay = make_command_relay(["cat", str(fifo)], IMMEDIATE_LOOKUP)
    operation = send_with_lost_reply(relay, upstream)
    with open(fifo, "w") as writer:
        def complete_lookup():
            writer.write("it is there")
            writer.close()
            return wait_until(lambda: relay.list_events("evidence"), "the evidence")[0]
        yield relay, operation, complete_lookup


def test_evidence_cancels_undelivered_release(pending_lookup, upstream):
    relay, operation, complete_lookup = pending_lookup
    relay.run("pause")
    relay.run("release", operation, "--reason", "I could not find it")
    assert complete_lookup()["result"] == "settled"
    relay.run("resume")
    assert [item["status"] for item in relay.drain()] == ["sent"]
    assert upstream.count_copies() == 1


def test_evidence_after_delivered_release_records_second_copy(
        pending_lookup, upstream, make_http_server):
    relay, operation, complete_lookup = pending_lookup
    receiver = make_http_server()
    relay.reload(alerts=[{"url": receiver.url}])
    relay.run("release", operation, "--reason", "I could not find it")
    relay.wait_for_status(operation, "sent")
    assert complete_lookup()["second_copy"] is True
    assert upstream.count_copies() == 2
    wait_until(lambda: any(request.json["event"] == "second-copy" for request in receiver.requests),
               "an alert of the second copy")


def test_reconcile_reports_why_lookup_is_impossible(make_command_relay, upstream):
    relay = make_command_relay(["false"])
    assert "Nothing is held" in relay.run("reconcile").stdout
    sent = relay.wait_for_status(relay.send(build_message("Fine")).id, "sent")["id"]
    assert "not held as unknown" in relay.run("reconcile", sent, status=1).stderr
    assert "zzzzzzzz" in relay.run("reconcile", "zzzzzzzz", status=1).stderr
    operation = send_with_lost_reply(relay, upstream)
    relay.reload(upstream={"reconcile": None})
    for arguments in ([], [operation]):
        assert "reconcile.command" in relay.run("reconcile", *arguments, status=1).stderr


@pytest.mark.sqlite_only
def test_check_rejects_command_that_always_succeeds(make_command_relay):
    assert "rightly" in make_command_relay(["false"], start=False).run("check", "--connect").stdout
    result = make_command_relay(["true"], start=False).run("check", "--connect", status=1)
    assert "never sent" in result.stdout + result.stderr


def test_two_chained_relays_with_lost_replies_deliver_one_copy(
        make_relay, upstream, mock_servers, tmp_path):
    provider_log = tmp_path / "provider.log"
    provider_log.touch()
    upstream.add_rule("dot",
                      lambda mail: provider_log.write_text(mail.headers["X-Sendonce-Id"]) and CLOSE)
    outer = make_relay(upstream={"reconcile": {**IMMEDIATE_LOOKUP, "command": make_shell_command(
        'grep -f "$1"', provider_log)}})
    proxy = FaultyProxy(outer.port, "reply", "reply").start()
    mock_servers.append(proxy)
    inner = make_relay(upstreams=[proxy.make_settings(
        idempotency={"header": "Idempotency-Key", "retention": "1h"})])

    inner.wait_for_status(inner.send(build_message()).id, "sent")
    [operation] = outer.list_operations()
    assert outer.wait_for_status(operation["id"], "sent")["repeats"] == 2
    assert inner.list_held() == outer.list_held() == []
    assert upstream.count_copies() == 1


@pytest.mark.postgresql_only
def test_two_relays_run_each_lookup_once(make_command_relay, upstream, tmp_path):
    command = make_shell_command('cat >> "$1"; exit 1', tmp_path / "asked")
    schedule = {"first": "300ms", "give_up": "1ms"}
    first = make_command_relay(command, schedule)
    make_command_relay(command, schedule, ledger=first.settings["ledger"])
    for subject in ("One", "Two"):
        wait_for_lookups(first, send_with_lost_reply(first, upstream, subject=subject))
    assert len((tmp_path / "asked").read_text().splitlines()) == 2
