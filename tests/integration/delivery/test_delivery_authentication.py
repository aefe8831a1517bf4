"""Upstream TLS, passwords and OAuth, and their diagnostics in `check --connect`."""

import pytest

from support import (CertificateAuthority, HttpResponse, RawReply, Stall, build_message,
                     sleep_past_window)
from support.backlog import drain_statuses, wait_for_event

pytestmark = pytest.mark.sqlite_only

PASSWORD = "correct horse"
BLOCKING_THREAD_COUNT = 4  # As in src/net/loop.c.


@pytest.fixture
def make_authenticating_relay(make_relay):
    """Returns a factory for a relay with these upstream settings and secrets in its environment."""
    def make(upstream, start=True, **settings):
        return make_relay(
            upstreams=[upstream.make_settings(user="app", **settings)], start=start,
            environment={"PASSWORD": PASSWORD, "SECRET": "s&cret=", "REFRESH": "refresh-0"})
    return make


class TokenServer:
    """Issues access tokens that the upstream accepts. Each refresh token is single-use."""

    def __init__(self, upstream, lifetime=3600):
        self.upstream = upstream
        self.lifetime = lifetime
        self.grant_count = 0

    def __call__(self, request):
        form = request.form
        if (form["client_id"], form["client_secret"]) != ("relay", "s&cret="):
            return HttpResponse(401, {"error": "invalid_client"})
        if form.get("refresh_token",
                    f"refresh-{self.grant_count}") != f"refresh-{self.grant_count}":
            return HttpResponse(400, {"error": "invalid_grant"})
        self.grant_count += 1
        token = self.upstream.accounts["app"] = f"token-{self.grant_count}-" + "x" * 1500
        return HttpResponse(200, {"access_token": token, "expires_in": self.lifetime,
                                  "refresh_token": f"refresh-{self.grant_count}"})


@pytest.fixture
def oauth_upstream(make_upstream):
    return make_upstream(tls="starttls", accounts={"app": None}, mechanisms=("XOAUTH2",))


def make_oauth_settings(server, **extra):
    return {"token_url": server.url + "/token", "client_id": "relay",
            "client_secret_env": "SECRET", "scope": "mail send", **extra}


@pytest.mark.parametrize("tls, mechanism", [("starttls", "PLAIN"), ("implicit", "LOGIN")])
def test_delivery_uses_verified_tls_and_authentication(
        make_authenticating_relay, make_upstream, tls, mechanism):
    upstream = make_upstream(tls=tls, accounts={"app": PASSWORD}, mechanisms=(mechanism,))
    relay = make_authenticating_relay(upstream, password_env="PASSWORD")
    detail = relay.wait_for_status(relay.send(build_message()).id, "sent")
    connection = upstream.messages[0].connection
    assert (connection.secure, connection.mechanism) == (True, mechanism)
    assert detail["attempts"][0]["tls"].startswith("TLSv1.")
    assert "logged in as app" in relay.run("check", "--connect").stdout


@pytest.mark.parametrize("fault", ["untrusted", "name", "expired", "stripped"])
def test_password_is_not_sent_to_unverified_upstream(
        make_authenticating_relay, make_upstream, authority, tmp_path, fault):
    certificate = {
        "untrusted": lambda: CertificateAuthority(tmp_path).issue(),
        "name": lambda: authority.issue("other.example.net"),
    }.get(fault, lambda: authority.issue(expired=True))()
    upstream = make_upstream(tls=None if fault == "stripped" else "starttls",
                             certificate=certificate, accounts={"app": PASSWORD})
    relay = make_authenticating_relay(upstream, password_env="PASSWORD", ca_file=authority.ca_file)
    relay.send(build_message())
    expected_error = "STARTTLS" if fault == "stripped" else "certificate"
    assert expected_error in str(wait_for_event(relay, "suspended"))
    result = relay.run("check", "--connect", status=1)
    assert expected_error in result.stdout + result.stderr
    assert {command.split()[0] for connection in upstream.connections
            for command in connection.commands} <= {"EHLO", "STARTTLS"}
    assert not relay.list_operations("--status", "failed")


def test_plaintext_after_starttls_220_fails_connection(make_relay, make_upstream):
    upstream = make_upstream(tls="starttls")
    upstream.add_rule("starttls", RawReply(b"220 Go ahead\r\n250 Injected\r\n", close=False))
    relay = make_relay(upstreams=[upstream.make_settings()])
    detail = relay.wait_for_status(relay.send(build_message()).id, "sent")
    assert "Injected" in detail["attempts"][0]["reply"]
    assert upstream.messages[0].connection.number == 2


def test_check_diagnoses_wrong_password_scheme_and_port(make_authenticating_relay, make_upstream):
    upstream = make_upstream(tls="starttls", accounts={"app": "another"})
    relay = make_authenticating_relay(upstream, start=False, password_env="PASSWORD")

    def get_check_error():
        result = relay.run("check", "--connect", status=1)
        assert PASSWORD not in result.stdout + result.stderr
        return result.stdout + result.stderr

    assert "the login as app was refused: 535" in get_check_error()
    relay.configure(upstream={"url": upstream.url.replace("smtp:", "smtps:")})
    assert "write the url as smtp://" in get_check_error()
    upstream.stop()
    assert "check the host and port" in get_check_error()


def test_client_credentials_token_is_reused_across_messages(
        make_authenticating_relay, oauth_upstream, make_http_server, certificate):
    server = make_http_server(TokenServer(oauth_upstream), certificate=certificate)
    relay = make_authenticating_relay(
        oauth_upstream, oauth=make_oauth_settings(server, ca_file=certificate.ca_file))
    for number in range(5):
        relay.send(build_message(f"Notice {number}"))
    assert drain_statuses(relay) == {"sent"}
    request, = server.requests
    assert request.form["grant_type"] == "client_credentials"
    assert request.form["scope"] == "mail send"
    assert "token-1" not in relay.log + str(relay.list_events())


def test_token_is_refreshed_and_rotated_refresh_token_survives_restart(
        make_authenticating_relay, oauth_upstream, make_http_server):
    token_server = TokenServer(oauth_upstream, lifetime=0.4)
    relay = make_authenticating_relay(oauth_upstream,
                                      oauth=make_oauth_settings(make_http_server(token_server),
                                                                refresh_token_env="REFRESH"))
    for number, between_messages in enumerate([lambda: sleep_past_window(400), relay.restart,
                                               relay.drain]):
        relay.wait_for_status(relay.send(build_message(f"Notice {number}")).id, "sent")
        between_messages()
    assert token_server.grant_count >= 3
    assert not relay.list_events("suspended")


def test_rejected_grant_suspends_upstream_until_granted(
        make_authenticating_relay, oauth_upstream, make_http_server):
    server = make_http_server(HttpResponse(400, {"error": "unauthorized_client"}))
    relay = make_authenticating_relay(oauth_upstream, oauth=make_oauth_settings(server))
    relay.send(build_message())
    assert "unauthorized_client" in str(wait_for_event(relay, "suspended"))
    server.respond = TokenServer(oauth_upstream)
    assert drain_statuses(relay) == {"sent"}


def test_revoked_token_is_replaced(make_authenticating_relay, oauth_upstream, make_http_server):
    token_server = TokenServer(oauth_upstream)
    oauth_upstream.add_rule("auth", "535 5.7.3 Authentication unsuccessful")
    relay = make_authenticating_relay(oauth_upstream,
                                      oauth=make_oauth_settings(make_http_server(token_server)))
    relay.send(build_message())
    assert drain_statuses(relay) == {"sent"}
    assert token_server.grant_count == 2


def test_token_endpoint_redirect_is_not_followed(
        make_authenticating_relay, oauth_upstream, make_http_server):
    redirect_target = make_http_server(TokenServer(oauth_upstream))
    server = make_http_server(HttpResponse(307, headers={"Location": redirect_target.url}))
    relay = make_authenticating_relay(oauth_upstream, oauth=make_oauth_settings(server))
    relay.send(build_message())
    assert "HTTP 307" in str(wait_for_event(relay, "unreachable"))
    assert redirect_target.requests == []


def test_stalled_token_servers_do_not_delay_handshakes_with_other_upstream(
        make_relay, make_upstream, oauth_upstream, make_http_server):
    stall = Stall()
    oauth = make_oauth_settings(make_http_server(stall))
    domains = [f"tenant{number}.example.com" for number in range(BLOCKING_THREAD_COUNT)]
    healthy = make_upstream(tls="starttls")
    relay = make_relay(environment={"SECRET": "secret"}, upstreams=[
        healthy.make_settings(),
        *(oauth_upstream.make_settings(name=f"tenant{number}", user="app", oauth=oauth,
                                       sender_domains=[domain])
          for number, domain in enumerate(domains))])
    for domain in domains:
        relay.send(build_message(domain), sender=f"app@{domain}")
    stall.wait(len(domains))
    relay.send(build_message())
    healthy.wait_for_messages()
    assert relay.list_events("unreachable") == []
    stall.release()


def test_stalled_token_server_does_not_delay_shutdown(
        make_authenticating_relay, oauth_upstream, make_http_server):
    stall = Stall()
    relay = make_authenticating_relay(oauth_upstream,
                                      oauth=make_oauth_settings(make_http_server(stall)))
    reply = relay.send(build_message())
    stall.wait()
    relay.stop()
    stall.release()
    detail = relay.show_operation(reply.id)
    assert (detail["status"], detail["attempts"]) == ("queued", [])
