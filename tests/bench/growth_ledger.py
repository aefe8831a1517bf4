"""How the duration of commands and of start-up grows with the ledger."""

import contextlib
import os
import secrets
import subprocess

from support import ROOT, PostgreSQL
from support.tables import advance_ledger_clock

from growth import make_relay, measure_command, measure_wall_time, print_growth
from harness import BUILD_DIRECTORY, run_load, start_relay
from relays import Sendonce
from templates import SMALL

BASE_OPERATION_COUNT = 10_000
FORMAT_1_COMMIT = "268be32"


@contextlib.contextmanager
def fill_ledger(count, mail=SMALL):
    """Yields a running Relay that has sent `count` messages, and one of their recipients."""
    with start_relay(Sendonce) as bench:
        run_load(bench, count, mail=mail, connections=100)
        [operation] = bench.relay.list_operations("--limit", "1")
        yield bench.relay, operation["recipients"][0]["address"]


def time_log(count):
    with fill_ledger(count) as (relay, address):
        relay.run("status")
        commands = [["verify"], ["log", "--json"], ["log", "-n", "0"], ["log", "--to", address],
                    ["log", "--to", "@absent.example"], ["list", "--to", address]]
        return {" ".join(arguments).replace(address, "ADDRESS"): measure_command(relay, *arguments)
                for arguments in commands}


def measure_log(options):
    """Commands that read the audit log, at two sizes"""
    print_growth(options, "Operations", BASE_OPERATION_COUNT, time_log)


def time_backup(count, mail=SMALL):
    with fill_ledger(count, mail) as (relay, _), make_relay() as restored:
        path = relay.directory / "backup.db"
        return {"backup": measure_command(relay, "backup", path),
                "restore": measure_command(restored, "restore", path)}


def measure_backup(options):
    """`backup` and `restore`, at two sizes"""
    print_growth(options, "Operations", BASE_OPERATION_COUNT, time_backup)


def measure_attachment_backup(options):
    """`backup` and `restore` of messages with 200 KB attachments, at two sizes"""
    print_growth(options, "Operations", 200,
                 lambda count: time_backup(count, {"text": 900, "attachment": 200_000}))


def time_retention(count):
    with fill_ledger(count) as (relay, address):
        results = {"erase": measure_command(relay, "erase", address, "--reason", "timing", "--yes")}
        relay.stop()
        for label, days in (("prune of all bodies", 100), ("prune of all records", 1000)):
            advance_ledger_clock(relay, days)
            results[f"{label}, with the relay stopped"] = measure_command(relay, "prune")
        assert not relay.list_operations()
        relay.start()
        return results


def measure_retention(options):
    """`erase` and `prune`, at two sizes"""
    print_growth(options, "Operations", BASE_OPERATION_COUNT, time_retention)


def measure_migration(options):
    """`migrate` to a local PostgreSQL, at two sizes"""
    def time_migration(count):
        with fill_ledger(count) as (relay, _):
            relay.stop()
            seconds = measure_command(relay.configure(ledger=server.create_database()), "migrate")
            relay.start()
            return {"migrate": seconds}

    server = PostgreSQL()
    try:
        server.start()
        print_growth(options, "Operations", BASE_OPERATION_COUNT, time_migration)
    finally:
        server.remove()


def get_format_1_binary():
    """Returns $FORMAT_1_BINARY, or else builds release 0.1.0 from the Git history."""
    directory = BUILD_DIRECTORY / "format-1"
    binary = os.environ.get("FORMAT_1_BINARY") or directory / "sendonce"
    if not os.path.exists(binary):
        directory.mkdir(exist_ok=True)
        archive = subprocess.run(["git", "-C", ROOT, "archive", FORMAT_1_COMMIT], check=True,
                                 stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
        for command in (["autoreconf", "-i"], ["./configure"],
                        ["make", f"-j{os.cpu_count()}", "sendonce"]):
            subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return binary


def time_upgrade(count):
    # The wrapper replaces the path of the current binary, which is its first argument.
    wrapper = ["sh", "-c", 'shift; exec "$0" "$@"', get_format_1_binary()]
    with start_relay(Sendonce) as bench:
        relay = bench.relay
        relay.wrapper = wrapper
        relay.restart(data_dir=relay.directory / "format-1")
        run_load(bench, count, connections=100)
        relay.stop()
        relay.wrapper = []
        return {"the first start-up": measure_wall_time(relay.start)}


def measure_upgrade(options):
    """The upgrade of a ledger from format 1, at two sizes"""
    print_growth(options, "Operations", BASE_OPERATION_COUNT, time_upgrade)


def time_start_up(count):
    """Start-up reads no body, so the files are empty and no operation refers to them."""
    with make_relay() as relay:
        relay.start().stop()
        results = {"start-up without them": measure_wall_time(relay.start)}
        relay.stop()
        for _ in range(count):
            os.mknod(relay.data_dir / "bodies" / secrets.token_hex(16))
        results["start-up"] = measure_wall_time(relay.start)
        results["shutdown directly afterwards"] = measure_wall_time(relay.stop)
        return results


def measure_start_up(options):
    """Start-up with many body files, at two sizes"""
    print_growth(options, "Body files", 20_000, time_start_up)


LEDGER_BENCHMARKS = {"log": measure_log, "backup": measure_backup, "retention": measure_retention,
                     "migrate": measure_migration, "upgrade": measure_upgrade,
                     "backup-files": measure_attachment_backup, "start-up": measure_start_up}
