"""Inbound TLS handshakes: session resumption, the system's OpenSSL policy, and bursts."""

import contextlib
import socket
import ssl

import pytest

from support import DEFAULT_TIMEOUT_SECONDS, SmtpClient, build_message

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def make_tls_relay(make_relay, certificate):
    listener = {"tls": "implicit", "cert": certificate.cert, "key": certificate.key}
    return lambda **options: make_relay(listener=listener, **options)


def build_client_hello(context):
    output = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), output, server_hostname="localhost").do_handshake()
    return output.read()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_client_can_resume_its_session(make_tls_relay, authority, version):
    relay = make_tls_relay()
    context = authority.make_client_context()
    context.maximum_version = version
    session = None
    for expected_reuse in (False, True, True):
        connection = socket.create_connection(("127.0.0.1", relay.port), DEFAULT_TIMEOUT_SECONDS)
        with context.wrap_socket(connection, server_hostname="localhost", session=session) as tls:
            assert tls.recv(3) == b"220"
            assert tls.session_reused == expected_reuse
            session = tls.session


def test_groups_follow_the_openssl_configuration(make_tls_relay, authority, tmp_path):
    (tmp_path / "openssl.cnf").write_text(
        "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = policy\n"
        "[policy]\nGroups = P-384\n")
    relay = make_tls_relay(environment={"OPENSSL_CONF": tmp_path / "openssl.cnf"})
    context = authority.make_client_context()
    context.set_ecdh_curve("secp384r1")
    SmtpClient(relay.port, tls=context).quit()
    context.set_ecdh_curve("prime256v1")
    with pytest.raises(ssl.SSLError):
        SmtpClient(relay.port, tls=context)


def test_relay_delivers_and_stops_during_a_burst_of_handshakes(make_tls_relay, authority, upstream):
    relay = make_tls_relay()
    context = authority.make_client_context()
    client_hello = build_client_hello(context)
    with relay.connect(tls=context) as client, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(("127.0.0.1", relay.port)))
                       for _ in range(200)]
        for index, connection in enumerate(connections):
            connection.sendall(client_hello)
            if index % 2:
                connection.close()
        assert client.send(build_message()).code == 250
        relay.drain()
        for _ in range(100):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", relay.port)))
            connection.sendall(client_hello)
        relay.stop()
    assert len(upstream.messages) == 1
