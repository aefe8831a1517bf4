"""Starts a relay in a scratch directory, and runs the load generator against it."""

import contextlib
import dataclasses
import json
import pathlib
import select
import shutil
import subprocess
import tempfile

from support import BINARY, reserve_port

from templates import SMALL, build_http_template, build_template

BUILD_DIRECTORY = BINARY.parent
LOAD_GENERATOR = BUILD_DIRECTORY / "tests/bench/load"
SLOW_SYNC_LIBRARY = BUILD_DIRECTORY / "tests/bench/slow_sync.so"
MAX_RUN_SECONDS = 1800


@contextlib.contextmanager
def make_scratch_directory():
    """Yields a world-readable directory in $TMPDIR, which selects the disk under test."""
    with tempfile.TemporaryDirectory(prefix="sendonce-bench-") as parent:
        # Without a journal, ext4 scans recently deleted inodes for each new file. This attribute
        # selects a new block group, so that one run's cleanup does not slow the next run.
        subprocess.run(["chattr", "+T", parent], stderr=subprocess.DEVNULL)
        directory = pathlib.Path(tempfile.mkdtemp(dir=parent))
        for path in (directory.parent, directory):
            path.chmod(0o755)
        yield directory


@contextlib.contextmanager
def start_relay(relay_class, **options):
    """Yields a running `relay_class` instance whose upstream is at its `sink_port`."""
    with make_scratch_directory() as directory:
        if "preload" in options:
            options["preload"] = shutil.copy(options["preload"], directory)
        sink_port = reserve_port()
        relay = relay_class(directory, sink_port, **options)
        relay.sink_port = sink_port
        try:
            yield relay
        finally:
            relay.stop()


@dataclasses.dataclass
class Measurement:
    rate: float  # Messages per second, from the first connection to the last delivery.
    p50: float  # Latency of the reply to the terminator, in milliseconds.
    p99: float
    memory: float  # Peak PSS in MB, or 0 without `sample_memory`.


def run_load(relay, messages, *, mail=SMALL, connections=20, certificate=None, sample_memory=False,
             on_start=None, http_token=None, **options):
    """Runs the load generator with `options`, calls `on_start()`, and returns a Measurement.

    With `http_token`, it submits JSON to the HTTP API.
    """
    options = {"relay": relay.port, "sink": relay.sink_port, "messages": messages,
               "connections": connections, "distinct": messages, "seconds": MAX_RUN_SECONDS,
               **options}
    options.setdefault("expected", options["distinct"])
    if http_token:
        options.update(http=1, relay=relay.relay.http_url.rpartition(":")[2])
    if certificate:
        options.update(cert=certificate.cert, key=certificate.key, ca=certificate.ca_file)
    with tempfile.NamedTemporaryFile() as file:
        file.write(build_http_template(http_token, **mail) if http_token
                   else build_template(**mail))
        file.flush()
        arguments = [f"{name}={value}" for name, value in options.items()]
        with subprocess.Popen([LOAD_GENERATOR, f"template={file.name}", *arguments], text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as load:
            if on_start:
                on_start()
            memory = 0
            while sample_memory and not select.select([load.stdout], [], [], 0.2)[0]:
                memory = max(memory, relay.get_memory_mb())
            line = load.stdout.readline()
            # Allows time for the relay to read its last replies and for a duplicate to arrive.
            select.select([load.stdout], [], [], 0.3)
    assert line and load.returncode == 0, f"load generator exit status: {load.returncode}"
    result = json.loads(line)
    assert result["received"] == options["expected"]
    return Measurement(max(messages, result["received"]) / result["microseconds"] * 1e6,
                       result["p50"] / 1000, result["p99"] / 1000, memory)
