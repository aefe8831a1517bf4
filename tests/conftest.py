"""Shared fixtures. SENDONCE is the binary's path; SENDONCE_TEST_LEDGER selects the backend.

    from support import CLOSE, build_message

    def test_lost_reply_holds_message(relay, upstream):
        upstream.add_rule("dot", CLOSE)
        reply = relay.send(build_message(key="invoice-1042"))
        relay.drain()
        assert upstream.count_copies() == 1
        assert relay.show_operation(reply.id)["status"] == "held"
"""

import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("support")

from support import (CertificateAuthority, MockHttpServer, MockUpstream, PostgreSQL,  # noqa: E402
                     Relay)
from support.scaling import LONG_TEST_FRACTION  # noqa: E402
from support.servers.postgresql import DatabasePool, find_tmpfs  # noqa: E402

LEDGERS = ("sqlite", "postgresql")
LEDGER = os.environ.get("SENDONCE_TEST_LEDGER", "sqlite")
# Passes the shared server's URL from the xdist controller to its workers.
SERVER_VARIABLE = "SENDONCE_TEST_POSTGRESQL_URL"


def pytest_configure(config):
    # Handle SIGTERM like SIGINT, so that fixture teardown stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if LEDGER not in LEDGERS:
        raise pytest.UsageError(f"SENDONCE_TEST_LEDGER is {LEDGER}; expected one of {LEDGERS}")
    if LEDGER == "postgresql" and SERVER_VARIABLE not in os.environ:
        # Long runs write too much data for a tmpfs.
        server = PostgreSQL(None if LONG_TEST_FRACTION else find_tmpfs(), max_wal_size="128MB")
        config.add_cleanup(server.remove)
        os.environ[SERVER_VARIABLE] = server.start().url


def is_selected(item):
    """A test that creates no relay has no ledger, so only the SQLite run selects it."""
    if item.get_closest_marker("postgresql_only"):
        return LEDGER == "postgresql"
    return LEDGER == "sqlite" or ("make_relay" in item.fixturenames
                                  and not item.get_closest_marker("sqlite_only"))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


@pytest.fixture(scope="session")
def database_pool():
    """This worker's DatabasePool on the shared PostgreSQL server, or None in a SQLite run."""
    return DatabasePool(os.environ[SERVER_VARIABLE]) if LEDGER == "postgresql" else None


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A temporary CertificateAuthority: `ca_file`, issue() and make_client_context()."""
    return CertificateAuthority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def certificate(authority):
    """A Certificate for localhost, 127.0.0.1 and ::1: `cert`, `key` and `ca_file`."""
    return authority.issue()


@pytest.fixture
def mock_servers():
    """The running mock servers. They stop before the relays, which releases every Stall."""
    servers = []
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def make_upstream(mock_servers, certificate):
    """Returns a factory that starts a MockUpstream; `certificate` defaults to the fixture."""
    def make(**options):
        mock_servers.append(MockUpstream(**{"certificate": certificate, **options}).start())
        return mock_servers[-1]
    return make


@pytest.fixture
def upstream(make_upstream):
    """A MockUpstream without TLS or AUTH: the default upstream of every relay."""
    return make_upstream()


@pytest.fixture
def make_http_server(mock_servers):
    """Returns a factory that starts a MockHttpServer."""
    def make(*arguments, **options):
        mock_servers.append(MockHttpServer(*arguments, **options).start())
        return mock_servers[-1]
    return make


@pytest.fixture
def exit_stack():
    """An ExitStack that unwinds after the relays have stopped."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def postgresql_server(exit_stack):
    """A dedicated PostgreSQL server that the test may restart. It must be running at teardown.

    Use it as `make_relay(ledger=postgresql_server.create_database())`.
    """
    server = PostgreSQL()
    exit_stack.callback(server.remove)
    return server.start()


@pytest.fixture
def make_relay(exit_stack, database_pool, tmp_path_factory, upstream, mock_servers):
    """Returns a factory for Relays that deliver to `upstream` and start unless `start=False`.

    `environment`, `arguments` and `wrapper` go to Relay(), and other keywords to configure():

        make_relay(policy={"lookalikes": "hold"}, upstream={"final_reply_timeout": "1s"})
        make_relay(listener={"tls": "starttls", "cert": certificate.cert, "key": certificate.key})
        make_relay(upstreams=[primary.make_settings(), backup.make_settings(name="backup")])
        make_relay(ledger=first.settings["ledger"])     # a second relay on one PostgreSQL ledger

    At teardown each relay must exit 0 on SIGTERM, with no sanitizer report, and pass `verify`.
    """
    def make(*, start=True, environment=None, arguments=(), wrapper=(), **settings):
        relay = Relay(tmp_path_factory.mktemp("relay"), environment=environment,
                      arguments=arguments, wrapper=wrapper)
        cleanups.callback(
            lambda: print(f"Log of the relay in {relay.directory}:\n{relay.log[-6000:]}"))
        cleanups.callback(relay.stop_and_verify)
        if database_pool and "ledger" not in settings:
            settings["ledger"] = exit_stack.enter_context(database_pool.acquire())
        relay.configure(**{"upstreams": [upstream.make_settings()], **settings})
        return relay.start() if start else relay

    with contextlib.ExitStack() as cleanups:
        yield make
        for server in mock_servers:
            server.stop()


@pytest.fixture
def relay(make_relay):
    """A running Relay with the default policy."""
    return make_relay()


@pytest.fixture
def make_relay_pair(make_relay, request):
    """Starts two relays on one PostgreSQL ledger, with the test module's LEASE."""
    def make(**settings):
        settings["lease"] = request.module.LEASE
        first = make_relay(**settings)
        return first, make_relay(ledger=first.settings["ledger"], **settings)
    return make
