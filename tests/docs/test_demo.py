"""`sendonce demo`: output, printed commands and cleanup."""

import contextlib
import json
import os
import pathlib
import pty
import re
import select
import signal
import subprocess

import pytest

from support import (BINARY, DEFAULT_TIMEOUT_SECONDS, SmtpClient, build_message, run_sendonce,
                     wait_until)
from support.relay import assert_no_sanitizer_report, make_clean_environment
from support.resource_usage import is_running

pytestmark = pytest.mark.sqlite_only


class Demo:
    """A `sendonce demo` process. `text` is its output so far."""

    def __init__(self, temporary_directory, on_terminal):
        self.temporary_directory = temporary_directory
        self._output = b""
        self._reader, writer = pty.openpty() if on_terminal else os.pipe()
        self.process = subprocess.Popen(
            [BINARY, "demo"], stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE,
            env=make_clean_environment({"TMPDIR": temporary_directory, "NO_COLOR": None,
                                        "TERM": "xterm"}),
            text=True, start_new_session=True)
        os.close(writer)

    @property
    def text(self):
        return self._output.decode(errors="replace")

    @property
    def port(self):
        return int(re.search(r"smtp://127\.0\.0\.1:(\d+)", self.text).group(1))

    @property
    def relay_pid(self):
        pid = self.process.pid
        return int(pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def read_until(self, expected_text):
        while expected_text not in self.text:
            assert select.select([self._reader], [], [], 2 * DEFAULT_TIMEOUT_SECONDS)[0], self.text
            chunk = os.read(self._reader, 4096)
            assert chunk, self.text + self.process.stderr.read()
            self._output += chunk

    def stop(self):
        self.process.terminate()
        assert_no_sanitizer_report(self.process.communicate(timeout=DEFAULT_TIMEOUT_SECONDS)[1])
        os.close(self._reader)


@pytest.fixture
def start_demo(tmp_path_factory):
    def start(on_terminal=False):
        demo = Demo(tmp_path_factory.mktemp("it's a demo"), on_terminal)
        cleanups.callback(demo.stop)
        demo.read_until("Ctrl-C")
        return demo

    with contextlib.ExitStack() as cleanups:
        yield start


def test_exit_option_prints_actual_and_expected_counts_and_removes_files(tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("demo")
    data_directory = tmp_path_factory.mktemp("real")
    result = run_sendonce("demo", "--exit", environment={
        "TMPDIR": temporary_directory, "SENDONCE_DATA": data_directory,
        "SENDONCE_CONFIG": data_directory / "absent.conf"})

    assert re.findall(r"^\d\. .* (\d+) +(\d+) ✓$", result.stdout, re.MULTILINE) == [
        ("1", "1"), ("1", "1"), ("1", "1"), ("1", "1"), ("2", "2"), ("1", "1")]
    first_case = result.stdout.partition("\n2. ")[0]
    assert re.search(r"no key\n.* queued as .*\n.*\n.* held as \w+ \(lookalike\)", first_case)
    assert re.search(r"sendonce +5\d\d ", result.stdout)
    assert "\033" not in result.stdout
    assert list(temporary_directory.iterdir()) == list(data_directory.iterdir()) == []


def test_temporary_directory_error_is_reported(tmp_path):
    result = run_sendonce("demo", "--exit", environment={"TMPDIR": tmp_path / "absent"}, status=1)
    assert "absent: No such file or directory" in result.stderr


def test_printed_commands_run_verbatim(start_demo):
    demo = start_demo()
    commands = "".join(re.findall(r"^   .*\n", demo.text.partition("Your turn")[2], re.MULTILINE))
    send_commands = commands[commands.index("   printf"):]
    script = f"{commands}{send_commands}'{BINARY}' list --json\n"
    output = subprocess.check_output(["sh", "-ec", script], env=make_clean_environment(), text=True)

    operations = {operation["subject"]: operation for operation in
                  map(json.loads, re.findall(r"^\{.*", output, re.MULTILINE))}
    assert operations["Receipt 5318"]["status"] == "sent"
    assert operations["Invoice 1042"]["status"] == "held"
    assert operations["Hello"]["repeats"] == 1
    demo.read_until('received "Hello" for you@example.org')
    assert "sign-in=" not in demo.text


def test_terminal_output_has_sign_in_link_and_escapes_control_characters(start_demo):
    demo = start_demo(on_terminal=True)
    with SmtpClient(demo.port) as client:
        client.ehlo()
        assert client.send(build_message("Clear\033[2J")).disposition == "queued"
    demo.read_until("for ada@example.org")

    assert re.search(r"http://127\.0\.0\.1:\d+/#sign-in=\S+", demo.text)
    assert "Clear" in demo.text and "\033[2J" not in demo.text


def test_concurrent_demos_stop_their_relays_on_sigint_and_sigkill(start_demo):
    interrupted, killed = start_demo(), start_demo()
    assert interrupted.port != killed.port
    relays = [interrupted.relay_pid, killed.relay_pid]
    os.killpg(interrupted.process.pid, signal.SIGINT)
    killed.process.kill()

    interrupted.read_until("/sendonce serve --upstream")
    assert interrupted.process.wait(DEFAULT_TIMEOUT_SECONDS) == 0
    assert list(interrupted.temporary_directory.iterdir()) == []
    wait_until(lambda: not any(map(is_running, relays)), "both relays to exit")


def test_demo_exits_with_error_when_relay_is_killed(start_demo):
    demo = start_demo()
    os.kill(demo.relay_pid, signal.SIGKILL)

    assert demo.process.wait(DEFAULT_TIMEOUT_SECONDS) == 1
    assert "relay has stopped" in demo.process.stderr.read()
    assert list(demo.temporary_directory.iterdir()) == []


@pytest.mark.parametrize("is_pipe, expected_status, expected_error", [
    (True, 0, ""), (False, 1, "sendonce: cannot write the output: No space left on device\n")])
def test_output_failure_is_reported_by_its_cause(tmp_path, is_pipe, expected_status,
                                                 expected_error):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed_pipe, open("/dev/full", "w") as full_device:
        process = subprocess.run(
            [BINARY, "demo", "--exit"], stdout=closed_pipe if is_pipe else full_device,
            stderr=subprocess.PIPE, text=True, env=make_clean_environment({"TMPDIR": tmp_path}),
            timeout=2 * DEFAULT_TIMEOUT_SECONDS)
    assert (process.returncode, process.stderr) == (expected_status, expected_error)
