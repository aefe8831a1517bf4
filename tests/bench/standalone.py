"""Benchmarks without Postfix: latency, duplicates, peak memory, backlog and a large ledger."""

import concurrent.futures
import contextlib
import resource
import statistics
import subprocess
import time
import urllib.request

from support import BINARY, CertificateAuthority, SmtpClient, build_message

from harness import make_scratch_directory, run_load, start_relay
from relays import Sendonce
from templates import build_template

TINY = {"text": 60}


def print_result(label, value):
    print(f"  {label:<56}{value:>20}", flush=True)


def measure_seconds(function, runs):
    def measure_once():
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time

    return statistics.median(measure_once() for _ in range(runs))


def measure_median_rate(relay, runs, first):
    return statistics.median(run_load(relay, 40_000, first=first + run * 40_000).rate
                             for run in range(runs))


def measure_latency(options):
    """Latency of the reply to the terminator, at 1,000 messages a second"""
    with start_relay(Sendonce) as relay:
        results = [run_load(relay, 10_000, rate=1000, first=run * 10_000)
                   for run in range(options.runs)]
    print_result("median", f"{statistics.median(result.p50 for result in results):.2f} ms")
    print_result("99th percentile", f"{statistics.median(result.p99 for result in results):.2f} ms")


def measure_handshake_burst(options):
    """Latency on an open connection, while 200 clients repeat TLS handshakes"""
    with make_scratch_directory() as directory, concurrent.futures.ThreadPoolExecutor() as executor:
        certificate = CertificateAuthority(directory).issue()
        load = {"certificate": certificate, "sink": 0, "expected": 0}
        with start_relay(Sendonce, certificate=certificate) as relay:
            relay.relay.run("pause")
            burst = executor.submit(run_load, relay, 1500, connections=200, reconnect=1, **load)
            result = run_load(relay, 100, connections=1, rate=100, first=1500, **load)
            burst.result()
    print_result("median", f"{result.p50:.1f} ms")
    print_result("99th percentile", f"{result.p99:.1f} ms")


def measure_duplicates(options):
    """Throughput of duplicate submissions"""
    with start_relay(Sendonce) as relay:
        print_result("new mail", f"{measure_median_rate(relay, options.runs, 0):,.0f}/s")
        rates = [run_load(relay, 60_000, distinct=100, first=10 ** 8 + run * 100).rate
                 for run in range(options.runs)]
        print_result("100 messages, each sent 600 times", f"{statistics.median(rates):,.0f}/s")


def measure_http(options):
    """4 KB mail on 20 connections, over SMTP and as JSON over HTTP"""
    size = options.size or 40_000
    with start_relay(Sendonce) as relay:
        token = relay.relay.run_json("token", "create", "bench", "--role", "submitter",
                                     "--client", "local")[0]["token"]
        rates = [run_load(relay, size, first=run * size, http_token=token if run % 2 else None).rate
                 for run in range(2 * options.runs)]
    smtp_rate, http_rate = statistics.median(rates[::2]), statistics.median(rates[1::2])
    print_result("SMTP", f"{smtp_rate:,.0f}/s")
    print_result("HTTP", f"{http_rate:,.0f}/s")
    print_result("as a share of the SMTP rate", f"{http_rate / smtp_rate:.0%}")


def measure_peak_memory(options):
    """Memory with idle connections, and with 50 MB messages"""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with start_relay(Sendonce) as relay, contextlib.ExitStack() as clients:
        for _ in range(2000):
            clients.enter_context(SmtpClient(relay.port)).ehlo()
        print_result("2,000 idle connections", f"{relay.get_memory_mb():.0f} MB")
    with start_relay(Sendonce) as relay:
        result = run_load(relay, 40, mail={"text": 900, "attachment": 49_500_000},
                          sample_memory=True)
        print_result("20 senders of 50 MB at once", f"{result.memory:.0f} MB")


def measure_backlog(options):
    """A backlog of a million messages"""
    size = options.size or 1_000_000
    with start_relay(Sendonce) as relay:
        relay.relay.run("pause")
        submission = run_load(relay, size, sink=0, expected=0, sample_memory=True)
        delivery = run_load(relay, 0, connections=0, expected=size, sample_memory=True,
                            on_start=lambda: relay.relay.run("resume"))
    print_result("submission rate", f"{submission.rate:,.0f}/s")
    print_result("delivery rate", f"{delivery.rate:,.0f}/s")
    print_result("memory", f"{max(submission.memory, delivery.memory):.0f} MB")


def measure_hash_rate(options):
    """`sendonce hash` on a 50 MB attachment"""
    with make_scratch_directory() as directory:
        size = (directory / "large.eml").write_bytes(
            build_template(text=900, attachment=50_000_000))
        command = [BINARY, "hash", "--data", directory, *[directory / "large.eml"] * 10]
        seconds = measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True),
                                  options.runs)
    print_result("rate", f"{10 * size / seconds / 1e9:.2f} GB/s")


def measure_interfaces(relay, runs, middle_number):
    def run_cli(*arguments):
        subprocess.run([BINARY, *arguments, "-c", relay.config_file], check=True,
                       stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    for _ in range(2):
        held = relay.send(build_message(message_id=None)).id
    address = f"customer-{middle_number:010}@example.org"
    for arguments in (["status"], ["held"], ["list"], ["show", held], ["diff", held],
                      ["list", "--to", address], ["list", "--to", "nobody@example.org"],
                      ["list", "--key", "absent"], ["list", "--status", "failed"],
                      ["discard", held, "--reason", "timing", "--dry-run"]):
        title = " ".join("ID" if argument == held else argument for argument in arguments)
        print_result(f"sendonce {title}",
                     f"{measure_seconds(lambda: run_cli(*arguments), runs) * 1000:.0f} ms")

    token = relay.run_json("token", "create", "bench", "--role", "auditor")[0]["token"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")]
    # The requests that the console makes.
    paths = ["status", "activity", "approvals", "events?newest=true&quick=true",
             "events?newest=true&quick=true&event=released",
             *(f"operations/{held}{view}" for view in ("", "/message", "/diff", "/export")),
             *(f"{resource_name}?quick=true{query}" for resource_name in ("operations", "count")
               for query in ("", "&status=held", f"&q={middle_number:010}",
                             "&q=invoice", "&q=absent"))]
    for path in [*(f"/api/v1/{path}" for path in paths), "/metrics"]:
        seconds = measure_seconds(lambda: opener.open(relay.http_url + path).read(), runs)
        print_result(path.replace(held, "ID"), f"{seconds * 1000:.0f} ms")
    return run_cli


def measure_large_ledger(options):
    """A ledger of 5 million operations (takes 20 minutes and 8 GB)"""
    size = options.size or 5_000_000
    with start_relay(Sendonce) as full:
        print_result("filling it with short mail",
                     f"{run_load(full, size, mail=TINY, connections=200).rate:,.0f}/s")
        rates, shares = [], []
        for run in range(options.runs):
            rates.append(measure_median_rate(full, 1, size + run * 40_000))
            with start_relay(Sendonce) as empty:
                shares.append(rates[-1] / measure_median_rate(empty, 1, 0))
        print_result("4 KB, 20 connections", f"{statistics.median(rates):,.0f}/s")
        print_result("as a share of an empty ledger's rate",
                     f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})")

        relay = full.relay
        relay.stop()
        print_result("start-up", f"{measure_seconds(relay.start, 1) * 1000:.0f} ms")
        run_cli = measure_interfaces(relay, options.runs, size // 2)
        events = 2 * (size + options.runs * 40_000)
        for arguments in (["verify"], ["log", "--json"], ["log", "--csv"], ["log", "-n", "0"]):
            seconds = measure_seconds(lambda: run_cli(*arguments), 1)
            print_result(f"sendonce {' '.join(arguments)}", f"{events / seconds:,.0f} events/s")
        seconds = measure_seconds(lambda: run_cli("list", "--csv"), 1)
        print_result("sendonce list --csv", f"{events / 2 / seconds:,.0f} rows/s")


STANDALONE_BENCHMARKS = {"latency": measure_latency, "handshakes": measure_handshake_burst,
                         "repeats": measure_duplicates,
                         "strain": measure_peak_memory, "backlog": measure_backlog,
                         "hash": measure_hash_rate, "large": measure_large_ledger,
                         "http": measure_http}
