"""Behaviour common to all commands (help, usage errors, terminals, pipes), status and tokens."""

import csv
import io
import re
import subprocess

import pytest

from support import BINARY, build_message, run_sendonce
from support.evidence import MANUAL_LOOKUP
from support.manual import list_command_names, read_section
from support.review import Terminal, hold_unknown
from support.stored_bytes import read_stored_bytes

CONTROL_CHARACTER_SUBJECT = "=?utf-8?q?=3Dcmd|'/c_calc'!A1_=1B[2J=1B]0;owned=07_=E2=80=AE,=22x?="


def list_completions(*arguments, **options):
    lines = run_sendonce("--complete", *arguments, **options).stdout.splitlines()
    return [line.partition("\t")[0] for line in lines]


@pytest.mark.sqlite_only
def test_every_command_has_help_example_and_manual_entry():
    names = list_command_names()
    assert {"serve", "status", "release", "verify"} <= set(names)
    for name in names:
        output = run_sendonce(name, "--help").stdout
        usage, example = output.split("Example:\n")
        assert f"Usage: sendonce {name}" in usage and f"sendonce {name}" in example
        assert set(re.findall(r"--[\w-]+", example)) <= set(re.findall(r"--[\w-]+", usage)), name
    assert re.fullmatch(r"sendonce \d+\.\d+\.\d+\n", run_sendonce("--version").stdout)
    assert run_sendonce("help", "--help").stdout == run_sendonce("--help").stdout

    assert sorted(parse_first_column(read_section("docs/commands.md", "Commands"))) == sorted(names)
    events = read_section("docs/audit.md", "Reading the log").partition("| Event |")[2]
    assert set(parse_first_column(events)) == set(list_completions("log", "--event", ""))


def parse_first_column(table):
    return re.findall(r"`(.+?)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))


@pytest.mark.sqlite_only
def test_completion_lists_commands_options_values_and_ids(relay, upstream):
    held = hold_unknown(relay, upstream, build_message(CONTROL_CHARACTER_SUBJECT))
    for arguments, expected in [
        ([""], list_command_names()),
        (["--json", "mark"], ["mark-sent"]),
        (["list", "--st"], ["--status"]),
        (["list", "--csv", "--status", "s"], ["sending", "sent"]),
        (["held", "--held-for=un"],
         ["--held-for=unknown", "--held-for=unapproved", "--held-for=unsupported"]),
        (["log", "--event", "held,rel"], ["held,released"]),
        (["serve", "--lookalikes", "su"], ["suppress"]),
        (["token", ""], ["create", "list", "revoke"]),
        (["token", "create", ""], []),
        (["pause", ""], ["main"]),
        (["pause", "--client", ""], ["local"]),
        (["release", "--reason", "why", ""], [held]),
        (["retry", ""], []),
        (["release", "--reason", ""], []),
    ]:
        assert list_completions("-c", relay.config_file, *arguments) == expected, arguments
    assert "\x1b" not in relay.run("--complete", "show", "").stdout
    for arguments in (["hash", ""], ["status", "-c", ""], ["show", "--export=a"]):
        assert list_completions(*arguments, status=1) == []


def test_commands_accept_operation_id_prefix(relay, upstream):
    held = hold_unknown(relay, upstream)
    for command, *extra in [["show"], ["log"], ["diff", held],
                            *([name, "--reason=why", "--dry-run"]
                              for name in ("release", "mark-sent", "discard"))]:
        assert relay.run(command, held[:4], *extra).stdout, command
    for command, *extra in [["retry", "--reason=why"], ["approve", "--reason=read"], ["reconcile"]]:
        result = relay.run(command, held[:4], *extra, status=None)
        assert held[:8] in result.stdout + result.stderr, command


@pytest.mark.sqlite_only
def test_usage_errors_name_cause_and_suggest_nearest_match(tmp_path):
    for arguments, status, expected_error in [
        (["relase"], 2, "did you mean `release`?"),
        (["list", "--stauts", "held"], 2, "did you mean --status?"),
        (["list", "--status", "helt"], 2, 'did you mean "held"?'),
        (["--verison"], 2, "did you mean `--version`?"),
        (["held", "--held-for", "unkown"], 2, 'did you mean "unknown"?'),
        (["log", "--event", "held,relesed"], 2, 'did you mean "released"?'),
        (["console", "--role", "auditer"], 2, 'did you mean "auditor"?'),
        (["serve", "--lookalikes", "supress"], 2, 'did you mean "suppress"?'),
        (["check", "--upstream", "smtp://127.0.0.1:587000"], 2, "port must be from 1 to 65535"),
        (["check", "--upstream", "smtp://site/me@127.0.0.1"], 2, "%2F"),
        (["reload"], 2, "SIGHUP"),
        (["withdraw", "7f3kq2mz", "--reason=why"], 2, "one approval's number"),
        (["show", "invoice-1042"], 1, "`sendonce list` finds mail by its key"),
        (["hash", "--client", "locl"], 1, 'did you mean "local"?'),
        (["list", "--json", "--client", "locl"], 0, 'did you mean "local"?'),
        (["sendmail", "--confg", "x"], 64, "did you mean --config?"),
        (["list", "--since", "2027-02-30"], 2, "--since must be like"),
        (["list", "--limit", "-1"], 2, "--limit must be a whole number"),
        (["list", "--to"], 2, "--to needs a value"),
        (["list", "--to", "a", "--to", "b"], 2, "only once"),
        (["status", "now"], 2, "takes only options"),
        (["show"], 2, "needs one id"),
        (["show", "zzzzzzzz"], 1, "no operation has the id"),
        (["discard", "zzzzzzzz"], 2, "--reason is required"),
        (["token", "crate"], 2, "did you mean `token create`?"),
        (["token", "create", "ops"], 2, "--role must be"),
    ]:
        result = run_sendonce("--data", tmp_path / "data", *arguments, status=status)
        assert expected_error in result.stderr and not result.output, arguments


@pytest.mark.sqlite_only
def test_missing_ledger_is_reported(tmp_path):
    for directory in (tmp_path, tmp_path / "missing"):
        for format_options in ([], ["--json"]):
            result = run_sendonce("verify", "--data", directory, *format_options, status=1)
            assert "no ledger" in result.stderr and not result.output
            assert "no ledger" in run_sendonce("held", "--data", directory, *format_options).stderr
        assert "no mail is accepted" in run_sendonce("status", "--data", directory).stdout


@pytest.mark.sqlite_only
def test_inapplicable_command_suggests_correct_one(make_relay, upstream):
    relay = make_relay(clients=[
        {"name": "local"},
        {"name": "agent", "networks": ["127.0.0.2"], "policy": {"approval": "required"}}])
    held = hold_unknown(relay, upstream)
    assert "release sends held mail" in relay.run("retry", held, "--reason=why", status=1).stderr
    assert "--client" in relay.run("pause", "agent", status=2).stderr
    assert [item["id"] for item in relay.run_json("held", "--status=held")] == [held]
    assert relay.run_json("held", "--status=sent") == []

    approve_arguments = ["approve", "sha256:" + "0" * 64, "--to=ada@example.org", "--reason=read"]
    assert "give --client agent" in relay.run(*approve_arguments).stderr
    assert relay.run(*approve_arguments, "--client=agent").stderr == ""

    assert relay.send(build_message()).reason == "lookalike"
    rejection = relay.run("release", "--status=held", "--yes", "--reason=why", status=1).stderr
    assert "--held-for is required: a bulk release covers one hold reason" in rejection


@pytest.mark.sqlite_only
def test_message_text_is_escaped_in_terminal_and_csv_output(relay, upstream):
    held = hold_unknown(relay, upstream,
                        build_message(CONTROL_CHARACTER_SUBJECT, "\x1b[2Jgone\r\n"))
    for command in (["held"], ["show", held], ["show", held, "--raw"], ["log"]):
        terminal = Terminal(relay, *command, NO_COLOR="1")
        assert terminal.read_until_exit() == 0
        assert b"\\u001b[2J" in terminal.screen
        assert not re.search("\x1b(?!\\[K)|\x07|\u202e", terminal.screen.decode())

    color_terminal = Terminal(relay, "held")
    assert color_terminal.read_until_exit() == 0 and b"\x1b[33munknown" in color_terminal.screen
    assert "\x1b" not in relay.run("held").stdout
    row, = csv.DictReader(io.StringIO(relay.run("list", "--csv").stdout))
    assert row["subject"].startswith("'=cmd|") and row["subject"].endswith(',"x')
    assert relay.list_held()[0]["subject"].startswith("=cmd|'/c calc'!A1 \x1b[2J")


@pytest.mark.sqlite_only
def test_progress_is_printed_only_on_terminal(make_relay, upstream):
    slow_command = ["sh", "-c", "sleep 0.3; false"]
    relay = make_relay(upstream={"reconcile": {**MANUAL_LOOKUP, "command": slow_command}})
    for subject in ("One", "Two"):
        hold_unknown(relay, upstream, build_message(subject))
    terminal = Terminal(relay, "reconcile")
    assert terminal.read_until_exit() == 0
    assert re.search(rb"\rLooking: \d\x1b\[K\r\x1b\[K", terminal.screen)
    assert relay.run("reconcile").stderr == ""


def test_stdout_write_error_exits_with_failure():
    with open("/dev/full", "w") as full_device:
        process = subprocess.run([BINARY, "--help"], stdout=full_device, stderr=subprocess.PIPE)
    assert process.returncode == 1 and b"No space left" in process.stderr


def test_status_reports_holds_with_relay_running_or_stopped(relay, upstream):
    assert "Nothing needs attention" in relay.run("status").stdout
    for _ in range(2):
        relay.send(build_message("Twin"))
    relay.drain()
    held = hold_unknown(relay, upstream)
    running = relay.run_json("status")[0]
    assert running["running"] and (running["counts"]["sent"], running["counts"]["held"]) == (2, 1)
    assert running["holds"][0]["oldest_id"] == held

    relay.kill()
    output = relay.run("status").stdout
    assert "not running" in output and "sendonce held --held-for unknown" in output
    assert "local sent 1 lookalike" in output and "Idempotency-Key" in output


def test_token_is_printed_once_stored_hashed_and_revocable(relay):
    secret = relay.run("token", "create", "ops", "--role", "reviewer").stdout.strip()
    assert "already" in relay.run("token", "create", "ops", "--role=auditor", status=1).stderr
    assert "--client" in relay.run("token", "create", "app", "--role=sender", status=2).stderr
    relay.run("token", "create", "root", "--role", "owner", status=2)
    assert [(token["name"], token["role"]) for token in relay.run_json("token", "list")] == [
        ("ops", "reviewer")]
    link = relay.run("console").stdout.strip()
    assert link.startswith(f"{relay.http_url.rstrip('/')}/#sign-in=")

    stored = read_stored_bytes(relay)
    for text in (secret, link.split("=")[1]):
        assert text.encode() not in stored and text not in relay.log + relay.run("log").stdout

    assert 'did you mean "ops"?' in relay.run("token", "revoke", "opz", status=1).stderr
    relay.run("token", "revoke", "ops")
    relay.run("token", "revoke", "ops", status=1)
    assert relay.run_json("token", "list") == []
    assert [event["event"] for event in relay.run_json("log", "--event=token-created,token-revoked")
            ] == ["token-created", "token-revoked"]
