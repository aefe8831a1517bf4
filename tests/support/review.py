"""Helpers for review and audit tests: holds, bulk submission and commands on a terminal."""

import contextlib
import os
import pty
import subprocess

from .messages import SENDER, build_message
from .outcomes import send_until_status
from .polling import DEFAULT_TIMEOUT_SECONDS
from .relay import BINARY, make_clean_environment


def hold_unknown(relay, upstream, message=None):
    """Submits a message whose final reply is dropped, and returns its id once it is held."""
    return send_until_status("held", relay, upstream, message or build_message())


def submit_concurrently(relay, submissions, connections=50):
    """Submits (message, recipient) pairs on parallel connections. Returns the replies in order."""
    submissions = list(submissions)
    replies = []
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(relay.connect()) for _ in submissions[:connections]]
        for start in range(0, len(submissions), connections):
            batch = list(zip(clients, submissions[start:start + connections]))
            for client, (message, to) in batch:
                client.write(f"MAIL FROM:<{SENDER}>\r\nRCPT TO:<{to}>\r\n"
                             f"BDAT {len(message)} LAST\r\n".encode() + message)
            replies += [[client.read_reply() for _ in range(3)][-1] for client, _ in batch]
        for client in clients:
            client.quit()
    return replies


def start_command(relay, *arguments, **options):
    """Starts a command without waiting for it, and returns the Popen."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
               "env": make_clean_environment(), **options}
    return subprocess.Popen([BINARY, *arguments, "-c", relay.config_file], **options)


class Terminal:
    """A command on its own pseudo-terminal. `screen` accumulates its output."""

    def __init__(self, relay, *arguments, **environment):
        self.screen = b""
        self._master_fd, slave_fd = pty.openpty()
        self.process = start_command(
            relay, *arguments, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd,
            env=make_clean_environment({"TERM": "xterm", "NO_COLOR": None, **environment}))
        os.close(slave_fd)

    def read_until(self, text):
        while text not in self.screen:
            self.screen += os.read(self._master_fd, 65536)

    def read_until_exit(self, keystrokes=b""):
        """Writes `keystrokes`, reads until EOF, and returns the exit status."""
        if keystrokes:
            os.write(self._master_fd, keystrokes)
        try:
            while chunk := os.read(self._master_fd, 65536):
                self.screen += chunk
        except OSError:
            pass  # Linux reports EOF on a pseudo-terminal as EIO.
        os.close(self._master_fd)
        return self.process.wait(DEFAULT_TIMEOUT_SECONDS)
