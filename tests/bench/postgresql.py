"""Benchmarks of a ledger on PostgreSQL: several relays, and an open snapshot."""

import concurrent.futures
import contextlib
import pathlib
import statistics
import types

from support import PostgreSQL, reserve_port
from support.mocks.database_proxy import DatabaseProxy
from support.servers.psql_session import PsqlSession

from harness import make_scratch_directory, run_load, start_relay
from relays import Sendonce
from standalone import print_result

ROUND_TRIP_SECONDS = 0.010


@contextlib.contextmanager
def start_server():
    server = PostgreSQL(shared_buffers="128MB")
    try:
        yield server.start()
    finally:
        server.remove()


def measure_total_rate(url, relay_count, messages_per_relay):
    """Sends to each relay over 20 connections, and returns the rate at their common sink."""
    sink_port = reserve_port()
    with contextlib.ExitStack() as stack, concurrent.futures.ThreadPoolExecutor() as pool:
        proxy = DatabaseProxy(url, round_trip_seconds=ROUND_TRIP_SECONDS).start()
        stack.callback(proxy.stop)
        relays = []
        for directory in [stack.enter_context(make_scratch_directory())
                          for _ in range(relay_count)]:
            relays.append(Sendonce(directory, sink_port, ledger=proxy.url))
            stack.callback(relays[-1].stop)
        senders = []

        def start_senders():
            for index, relay in enumerate(relays):
                senders.append(pool.submit(
                    run_load, types.SimpleNamespace(port=relay.port, sink_port=0),
                    messages_per_relay, first=index * messages_per_relay, expected=0))

        result = run_load(types.SimpleNamespace(port=0, sink_port=sink_port), 0, connections=0,
                          expected=relay_count * messages_per_relay, on_start=start_senders)
        for sender in senders:
            sender.result()
    return result.rate


def measure_relays(options):
    """One and three relays, 20 connections each, with PostgreSQL 10 ms away"""
    with start_server() as server:
        pairs = [[measure_total_rate(server.create_database(), relay_count, options.size or 5000)
                  for relay_count in (1, 3)] for _ in range(options.runs)]
    for label, rates in zip(("one relay", "three relays"), zip(*pairs)):
        print_result(label, f"{statistics.median(rates):,.0f}/s")
    ratios = [three / one for one, three in pairs]
    print_result("ratio (range)",
                 f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})")


def get_backend_cpu_seconds(server):
    """Returns the CPU time of the server's current child processes."""
    pid = server.process.pid
    nanoseconds = 0
    for child in pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(OSError):
            nanoseconds += int(pathlib.Path(f"/proc/{child}/schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def measure_open_snapshot(options):
    """PostgreSQL's CPU time for a message while a snapshot is open, as during pg_dump"""
    step_count = 5
    step_size = (options.size or 15_000) // step_count
    for connections in (1, 20):
        with start_server() as server, \
                start_relay(Sendonce, ledger=(url := server.create_database())) as relay, \
                PsqlSession(url) as session:
            session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM head;")
            costs = []
            for step in range(step_count):
                cpu_seconds = get_backend_cpu_seconds(server)
                run_load(relay, step_size, connections=connections, first=step * step_size)
                costs.append((get_backend_cpu_seconds(server) - cpu_seconds) / step_size)
        print_result(f"ms, connections={connections}, each {step_size:,} messages",
                     " ".join(f"{cost * 1000:.2f}" for cost in costs))


POSTGRESQL_BENCHMARKS = {"relays": measure_relays, "snapshot": measure_open_snapshot}
