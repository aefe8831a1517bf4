"""How the relay's CPU time grows with recipient lists, rules, requests and callbacks."""

import concurrent.futures
import contextlib
import json
import random
import string

from support import CLOSE, MockHttpServer, build_message, wait_until
from support.api import make_api_client
from support.backlog import make_addresses
from support.evidence import MANUAL_LOOKUP
from support.http_submission import make_email

from growth import measure_cpu_time, print_growth, start_relay_with_mock
from harness import run_load, start_relay
from relays import Sendonce

RULE_MESSAGE_COUNT = 10_000
REQUEST_CONNECTIONS = 8


def time_list_delivery(addresses, message, envelope, **upstream_settings):
    with start_relay_with_mock(upstream_settings, limits={"recipients": len(addresses)}) as (
            relay, upstream):
        def deliver():
            assert relay.send(message, to=envelope).code == 250
            wait_until(lambda: len(upstream.messages) * 100 >= len(addresses), "the last part")
            [operation] = relay.drain()
            assert operation["status"] == "sent"

        return measure_cpu_time(relay, deliver)


def time_list_evidence(addresses):
    settings = {"recipients": len(addresses)}
    with start_relay_with_mock(settings, limits=settings) as (relay, upstream):
        output = relay.write_file("evidence.json", json.dumps({"recipients": addresses}))
        relay.reload(upstream={"reconcile": {**MANUAL_LOOKUP, "command": ["cat", output]}})
        upstream.add_rule("dot", CLOSE)
        operation = relay.send(build_message(), to=addresses).id
        relay.wait_for_status(operation, "held")
        seconds = measure_cpu_time(relay, lambda: relay.run("reconcile"))
        assert relay.show_operation(operation)["status"] == "sent"
        return seconds


def time_lists(count):
    # Short addresses keep X-SMTPAPI within the size limit of a header.
    addresses = [f"{index}@a.example" for index in range(count)]
    header = json.dumps({"to": addresses}, indent=0).replace("\n", "\r\n ")
    return {
        "sent in transactions of 100": time_list_delivery(addresses, build_message(), addresses),
        "the same, listed in X-SMTPAPI": time_list_delivery(
            addresses, build_message(headers={"X-SMTPAPI": header}), addresses[0],
            provider="sendgrid"),
        "evidence for each recipient": time_list_evidence(addresses),
    }


def measure_lists(options):
    """Relay CPU time for one message with a long recipient list, at two sizes"""
    print_growth(options, "Recipients", 1000, time_lists)


def post_requests(api, path, bodies, headers=None):
    """Posts each of `bodies` on one of REQUEST_CONNECTIONS persistent connections."""
    headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json",
               **(headers or {})}

    def post_share(index):
        with contextlib.closing(api.connect()) as connection:
            for body in bodies[index::REQUEST_CONNECTIONS]:
                connection.request("POST", path, json.dumps(body), headers)
                response = connection.getresponse()
                content = response.read()
                assert response.status < 300 and b'"error"' not in content, content

    with concurrent.futures.ThreadPoolExecutor(REQUEST_CONNECTIONS) as executor:
        list(executor.map(post_share, range(REQUEST_CONNECTIONS)))


def make_rule(rng):
    """Returns a rule that shares words with the benchmark's mail, and does not match it."""
    word = "".join(rng.choices(string.ascii_lowercase, k=7))
    return {"lookalikes": "send", "reason": "benchmark", **rng.choice([
        {"subject": f"Invoice * is {word}"}, {"subject": f"*{word}*"},
        {"from": f"{word}@example.com"}, {"from": f"@{word}.com", "subject": "Invoice *"}])}


def time_rules(count):
    rng = random.Random(count)
    with start_relay(Sendonce) as bench:
        relay = bench.relay
        api = make_api_client(relay, "approver")

        def time_mail(first):
            return measure_cpu_time(relay, lambda: run_load(bench, RULE_MESSAGE_COUNT, first=first))

        return {
            f"{RULE_MESSAGE_COUNT:,} messages before the rules exist": time_mail(0),
            "adding the rules": measure_cpu_time(relay, lambda: post_requests(
                api, "/api/v1/rules", [make_rule(rng) for _ in range(count)])),
            f"{RULE_MESSAGE_COUNT:,} messages with the rules": time_mail(RULE_MESSAGE_COUNT),
        }


def measure_rules(options):
    """Relay CPU time with many rules, at two sizes"""
    print_growth(options, "Rules", 1000, time_rules)


def make_tool_call(name, **arguments):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": name, "arguments": arguments}}


def time_front_ends(count):
    def make_emails(name):
        return [make_email(to=address, text=f"A line of text for {address}.\n" * 80)
                for address in make_addresses(count, name)]

    batched = make_emails("batch")
    workloads = {
        "POST /emails": ("/api/v1/emails", make_emails("single")),
        "POST /emails/batch, 100 in each": ("/api/v1/emails/batch", [
            batched[start:start + 100] for start in range(0, count, 100)]),
        "MCP send_email": ("/mcp", [
            make_tool_call("send_email", idempotency_key=f"key-{index}", wait_seconds=0, **email)
            for index, email in enumerate(make_emails("tool"))]),
        "MCP get_email_status": ("/mcp", [
            make_tool_call("get_email_status", idempotency_key=f"key-{index}")
            for index in range(count)]),
    }
    with start_relay_with_mock({}) as (relay, _):
        relay.run("pause")
        api = make_api_client(relay, "submitter", "local")
        return {label: measure_cpu_time(relay, lambda: post_requests(api, path, bodies))
                for label, (path, bodies) in workloads.items()}


def measure_front_ends(options):
    """Relay CPU time to accept mail over HTTP and MCP, without delivery, at two sizes"""
    print_growth(options, "Messages", 1000, time_front_ends)


def time_callbacks(count):
    receiver = MockHttpServer()
    receiver.start()
    try:
        with start_relay(Sendonce) as bench:
            relay = bench.relay
            results = {"without callbacks": measure_cpu_time(relay, lambda: run_load(bench, count))}
        with start_relay(Sendonce, clients=[{"name": "local",
                                             "callback": {"url": receiver.url}}]) as bench:
            def deliver():
                run_load(bench, count)
                receiver.wait_for_requests(count)

            return {**results, "with a callback for each": measure_cpu_time(bench.relay, deliver)}
    finally:
        receiver.stop()


def measure_callbacks(options):
    """Relay CPU time for mail with callbacks, at two sizes"""
    print_growth(options, "Messages", 1000, time_callbacks)


RELAY_BENCHMARKS = {"lists": measure_lists, "rules": measure_rules,
                    "front-ends": measure_front_ends, "callbacks": measure_callbacks}
