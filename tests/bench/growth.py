"""Runs a measurement at a typical size and at ten times that, and prints both results."""

import contextlib
import statistics
import subprocess
import time

from support import BINARY, MockUpstream, Relay

from harness import make_scratch_directory

GROWTH_FACTOR = 10


def format_seconds(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f} ms"


def print_growth(options, unit, base_size, measure):
    """Prints the medians of `measure(size)`, which returns seconds by label. Linear growth has a
    ratio of GROWTH_FACTOR."""
    sizes = [(options.size or base_size) * factor for factor in (1, GROWTH_FACTOR)]
    runs_by_size = [[measure(size) for _ in range(options.runs)] for size in sizes]
    print(f"  {unit:<52}{sizes[0]:>12,}{sizes[1]:>12,}   Ratio")
    for label in runs_by_size[0][0]:
        small, large = (statistics.median(run[label] for run in runs) for runs in runs_by_size)
        print(f"    {label:<50}{format_seconds(small):>12}{format_seconds(large):>12}"
              f"{large / small:>8.1f}", flush=True)


def measure_wall_time(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_cpu_time(relay, function):
    """Returns the CPU seconds that all threads of `relay` use during `function()`."""
    clock_id = ~relay.process.pid << 3 | 2  # What clock_getcpuclockid(3) returns on Linux.
    start_time = time.clock_gettime(clock_id)
    function()
    return time.clock_gettime(clock_id) - start_time


def measure_command(relay, *arguments):
    """Returns the duration of a command, whose output is discarded."""
    return measure_wall_time(lambda: subprocess.run(
        [BINARY, *arguments, "-c", relay.config_file], check=True, stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL))


@contextlib.contextmanager
def make_relay(**settings):
    """Yields a configured Relay in a scratch directory, and stops it if it was started."""
    with make_scratch_directory() as directory:
        relay = Relay(directory).configure(**{"upstreams": [{"url": "smtp://127.0.0.1:1"}],
                                              **settings})
        try:
            yield relay
        finally:
            if relay.process:
                relay.stop()


@contextlib.contextmanager
def start_relay_with_mock(upstream_settings, **settings):
    """Yields a running Relay and its MockUpstream."""
    upstream = MockUpstream()
    upstream.start()
    try:
        with make_relay(upstreams=[upstream.make_settings(**upstream_settings)],
                        **settings) as relay:
            yield relay.start(), upstream
    finally:
        upstream.stop()
