"""Runs sendonce and Postfix alternately on the same workloads."""

import contextlib
import dataclasses
import statistics

from support import CertificateAuthority, PostgreSQL

from harness import SLOW_SYNC_LIBRARY, make_scratch_directory, run_load, start_relay
from relays import Postfix, Sendonce
from templates import ATTACHMENT, NEWSLETTER, SMALL


@dataclasses.dataclass
class Workload:
    title: str
    messages: int  # The message count for Postfix.
    sendonce_factor: int  # Multiplies `messages` for sendonce, so that run times are similar.
    load: dict = dataclasses.field(default_factory=dict)
    slow_sync: bool = False
    tls: bool = False
    postgresql: bool = False
    fill: int = 0  # Messages that the ledger holds before the timed run.


# An application's mail: a thread for each connection, random Message-IDs and recurring recipients.
TYPICAL_LOAD = {"mail": {**SMALL, "random_id": True}, "threads": 1, "recipients": 5000}
FILL_OPTIONS = {"first": 10 ** 9, "connections": 200, "threads": 0, "reconnect": 0}
POSTFIX_WARM_UP_MESSAGES = 200  # Postfix stores no history, so its fill only starts its processes.

WORKLOADS = {
    "typical": Workload("4 KB, 20 client threads, a ledger in use", 3000, 8, TYPICAL_LOAD,
                        fill=30_000),
    "typical-reconnect": Workload("The same, a new connection for each message", 3000, 5,
                                  {**TYPICAL_LOAD, "reconnect": 1}, fill=30_000),
    "small": Workload("4 KB, 20 connections", 5000, 8),
    "keyed": Workload("4 KB with a key, 20 connections", 5000, 8,
                      {"mail": {**SMALL, "keyed": True}}),
    "reconnect": Workload("4 KB, a new connection for each message", 4000, 5, {"reconnect": 1}),
    "single": Workload("4 KB, one connection", 4000, 2, {"connections": 1}),
    "html": Workload("100 KB HTML, 20 connections", 2500, 2, {"mail": NEWSLETTER}),
    "attachment": Workload("5 MB attachment, 4 connections", 120, 2,
                           {"mail": ATTACHMENT, "connections": 4}),
    "slow": Workload("4 KB, 20 connections, 2 ms syncs", 4000, 4, slow_sync=True),
    "slow-single": Workload("4 KB, one connection, 2 ms syncs", 1000, 1, {"connections": 1},
                            slow_sync=True),
    "tls": Workload("4 KB, STARTTLS and login on both sides", 3000, 8, tls=True),
    "tls-reconnect": Workload("The same, a new connection for each message", 1000, 3,
                              {"reconnect": 1}, tls=True),
    "tls-x25519": Workload("The same, from clients that offer X25519", 1000, 4,
                           {"reconnect": 1, "groups": "X25519"}, tls=True),
    "far": Workload("4 KB, an upstream 50 ms away", 600, 1, {"delay": 50}),
    "postgresql": Workload("4 KB, 20 connections, ledger on PostgreSQL", 5000, 3, postgresql=True),
    "memory": Workload("Memory (PSS) in MB, 20 connections", 5000, 8, {"sample_memory": True}),
}


@dataclasses.dataclass
class Result:
    value: float  # Messages per second, or MB with `sample_memory`.
    costs: dict = dataclasses.field(default_factory=dict)  # Per message, by label.


def measure_sendonce(relay, workload, messages, load):
    initial_cpu, initial_written = relay.read_counters()
    measurement = run_load(relay, messages, **load)
    cpu, written = relay.read_counters()
    costs = {f"{name} µs": microseconds / messages
             for name, microseconds in sorted((cpu - initial_cpu).items())}
    if not workload.postgresql:
        costs["bytes written"] = (written - initial_written) / messages
        costs["bytes per record"] = relay.get_record_bytes() / (workload.fill + messages)
    return measurement, costs


def measure_workload(workload, relay_class, messages, **options):
    with contextlib.ExitStack() as stack:
        load = dict(workload.load)
        if workload.slow_sync:
            options["preload"] = SLOW_SYNC_LIBRARY
        if workload.tls:
            authority = CertificateAuthority(stack.enter_context(make_scratch_directory()))
            options["certificate"] = load["certificate"] = authority.issue()
        if workload.postgresql and relay_class is Sendonce:
            server = PostgreSQL(shared_buffers="128MB")
            stack.callback(server.remove)
            options["ledger"] = server.start().create_database()
        relay = stack.enter_context(start_relay(relay_class, **options))
        if workload.fill and relay_class is Sendonce:
            run_load(relay, workload.fill, **{**load, **FILL_OPTIONS})
        elif workload.fill:
            run_load(relay, POSTFIX_WARM_UP_MESSAGES, **{**load, "first": FILL_OPTIONS["first"]})
        if relay_class is Sendonce:
            measurement, costs = measure_sendonce(relay, workload, messages, load)
        else:
            measurement, costs = run_load(relay, messages, **load), {}
    return Result(measurement.memory if load.get("sample_memory") else measurement.rate, costs)


def print_comparison(name, runs, with_postfix):
    """Prints one row of medians, and sendonce's costs below it.

    Each run of sendonce is paired with the better of two runs of Postfix that follow it, one for
    each cache setting. The ratio is the median, minimum and maximum over those pairs.
    """
    workload = WORKLOADS[name]
    select_best = min if workload.load.get("sample_memory") else max
    results, postfix_values = [], []
    for _ in range(runs):
        results.append(
            measure_workload(workload, Sendonce, workload.messages * workload.sendonce_factor))
        if with_postfix:
            postfix_values.append(select_best(
                measure_workload(workload, Postfix, workload.messages, cache=cache).value
                for cache in (True, False)))
    row = f"{workload.title:<46}{statistics.median(result.value for result in results):>10,.0f}"
    if with_postfix:
        ratios = [result.value / value for result, value in zip(results, postfix_values)]
        row += (f"{statistics.median(postfix_values):>10,.0f}{statistics.median(ratios):>8.2f}x"
                f"  ({min(ratios):.2f} to {max(ratios):.2f})")
    costs = {label: statistics.median(result.costs.get(label, 0) for result in results)
             for label in results[0].costs}
    print(row)
    print("    per message:", ", ".join(f"{cost:,.0f} {label}" for label, cost in costs.items()
                                        if cost >= 0.5), flush=True)
