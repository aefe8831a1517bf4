"""DSN parameters (RFC 3461): validation, forwarding, the relay's own reports, and erasure."""

import email
import email.policy
import subprocess

import pytest

from support import build_message
from support.mocks.upstream import EXTENSIONS
from support.stored_bytes import read_stored_bytes

BOUNCES = {"enabled": True, "from": "postmaster@example.com"}
PHPMAILER_PROGRAM = """
require 'libphp-phpmailer/autoload.php';
$mail = new PHPMailer\\PHPMailer\\PHPMailer(true);
$mail->isSMTP();
[$mail->Host, $mail->Port, $mail->dsn] = ['127.0.0.1', (int) $argv[1], $argv[2]];
$mail->setFrom('app@example.com');
$mail->addAddress('ada@example.org');
$mail->Subject = $mail->Body = $argv[2];
$mail->send();
"""


@pytest.fixture
def upstream(make_upstream):
    return make_upstream(extensions=(*EXTENSIONS, "DSN"))


def send(relay, mail_parameters, parameters_by_recipient):
    with relay.connect() as client:
        client.send_with_parameters(build_message(), mail_parameters, parameters_by_recipient)


def list_reports(upstream):
    """Returns the delivery-status field groups of each report."""
    messages = [email.message_from_bytes(mail.data, policy=email.policy.default)
                for mail in upstream.messages if mail.sender == ""]
    return [[dict(group) for group in message.get_payload(1).get_payload()] for message in messages]


def test_parameters_are_stored_and_forwarded(relay, upstream):
    relay.run("pause", "main", "--reason", "Queue the message")
    recipients = {f"user{index}@example.org": "" for index in range(20)}
    send(relay, "ret=hdrs ENVID=order+2b7=1", {
        "ada@example.org": "",
        "bob@example.org": "notify=success,Delay ORCPT=rfc822;Bob+2Bnews@example.com",
        **recipients,
        "cy@example.org": "ORCPT=utf-8;zoë@example.com NOTIFY=NEVER"})
    relay.restart()
    relay.run("resume", "main")
    mail, = upstream.wait_for_messages()
    assert mail.parameters[1:] == ["RET=HDRS", "ENVID=order+2B7+3D1"]
    assert mail.recipient_parameters == {
        **{address: [] for address in ["ada@example.org", *recipients]},
        "bob@example.org": ["NOTIFY=SUCCESS,DELAY", "ORCPT=rfc822;Bob+2Bnews@example.com"],
        "cy@example.org": [r"ORCPT=utf-8;zo\x{EB}@example.com", "NOTIFY=NEVER"]}


def test_parameters_are_omitted_for_upstream_without_dsn(relay, upstream):
    upstream.extensions = ()
    send(relay, "RET=FULL ENVID=7", {"ada@example.org": "NOTIFY=SUCCESS ORCPT=rfc822;a@b.example"})
    relay.drain()
    mail, = upstream.messages
    assert (mail.parameters, mail.recipient_parameters) == ([], {"ada@example.org": []})


@pytest.mark.sqlite_only
def test_invalid_parameter_is_named_and_leaves_no_state(relay, upstream):
    cases = {
        "MAIL FROM:<app@example.com>": [
            "RET=BODY", "RET", "RET=FULL RET=HDRS", "ENVID=", "ENVID=a+0D+0Ab", "ENVID=a+b",
            "ENVID=ü", "ENVID=" + "x" * 501],
        "RCPT TO:<ada@example.org>": [
            "NOTIFY=", "NOTIFY=NEVER,FAILURE", "NOTIFY=ALWAYS", "NOTIFY=DELAY NOTIFY=DELAY",
            "ORCPT=ada@example.org", "ORCPT=rfc822;", "ORCPT=;a@b", "ORCPT=rfc822;a+0Ab"]}
    with relay.connect() as client:
        for command, parameters in cases.items():
            for parameter in parameters:
                reply = client.send_command(f"{command} {parameter}")
                assert reply.code == 501 and parameter.split("=")[0] in reply.lines[0], parameter
            misplaced = "NOTIFY=NEVER" if command.startswith("MAIL") else "RET=FULL"
            assert client.send_command(f"{command} {misplaced}").code == 555
            assert client.send_command(command).code == 250
        client.send_command("DATA")
        client.write_body(build_message())
        client.send_command(".")
    mail, = upstream.wait_for_messages()
    assert (mail.parameters[1:], mail.recipient_parameters) == ([], {"ada@example.org": []})


@pytest.mark.sqlite_only
@pytest.mark.parametrize("notify", ["FAILURE", "SUCCESS,FAILURE,DELAY", "NEVER"])
def test_phpmailer_sends_with_dsn(relay, upstream, notify):
    subprocess.run(["php", "-r", PHPMAILER_PROGRAM, str(relay.port), notify], check=True)
    mail, = upstream.wait_for_messages()
    assert mail.recipient_parameters == {"ada@example.org": [f"NOTIFY={notify}"]}


@pytest.mark.sqlite_only
def test_sendmail_flags_become_parameters(relay, upstream):
    relay.run("sendmail", "-N", "success,failure", "-Rhdrs", "-V", "order 7+1", "ada@example.org",
              input=build_message("Valid"))
    relay.drain()
    result = relay.run("sendmail", "-N", "sometimes", "ada@example.org", input=build_message())
    valid, invalid = upstream.wait_for_messages(2)
    assert valid.parameters[1:] == ["RET=HDRS", "ENVID=order+207+2B1"]
    assert valid.recipient_parameters == {"ada@example.org": ["NOTIFY=SUCCESS,FAILURE"]}
    assert "-N is ignored" in result.stderr
    assert invalid.recipient_parameters == {"ada@example.org": []}


def test_bounce_follows_notify_and_quotes_parameters(make_relay, upstream):
    upstream.add_rule("dot", "554 5.6.0 Bad content", times=2)
    relay = make_relay(bounces=BOUNCES)
    send(relay, "", {"never@example.org": "NOTIFY=NEVER", "delay@example.org": "NOTIFY=DELAY"})
    relay.drain()
    send(relay, "ENVID=order+207", {"never@example.org": "NOTIFY=NEVER", "ada@example.org": "",
                                    "bob@example.org": "NOTIFY=FAILURE ORCPT=rfc822;b+2B1@x.org"})
    relay.drain()
    (envelope, *recipients), = list_reports(upstream)
    assert envelope["Original-Envelope-Id"] == "order 7"
    assert [(fields["Final-Recipient"], fields.get("Original-Recipient"), fields["Action"])
            for fields in recipients] == [("rfc822; ada@example.org", None, "failed"),
                                          ("rfc822; bob@example.org", "rfc822;b+1@x.org", "failed")]


@pytest.mark.parametrize("extensions, expected", [
    (("DSN",), []), ((), [[("rfc822; ada@example.org", "relayed", "2.0.0")]])])
def test_success_is_reported_only_if_upstream_cannot(make_relay, upstream, extensions, expected):
    upstream.extensions = extensions
    relay = make_relay(bounces=BOUNCES)
    send(relay, "", {"ada@example.org": "NOTIFY=SUCCESS", "bob@example.org": ""})
    relay.drain()
    assert [[(fields["Final-Recipient"], fields["Action"], fields["Status"])
             for fields in report[1:]] for report in list_reports(upstream)] == expected


@pytest.mark.sqlite_only
@pytest.mark.parametrize("mail_parameters, recipient, parameters, erased", [
    ("ENVID=lovelace-1", "ada@example.org", "ORCPT=rfc822;lovelace@x.org", "ada@example.org"),
    ("", "ada@example.org", "ORCPT=rfc822;lovelace+2B1@x.org", "lovelace+1@x.org"),
    ("", "ada@example.org", "ORCPT=utf-8;lovelaceë@x.org", "lovelaceë@x.org"),
    ("ENVID=lovelace+40x.org", "ada@example.org", "", "lovelace@x.org"),
])
def test_erasure_removes_parameters(relay, mail_parameters, recipient, parameters, erased):
    send(relay, mail_parameters, {recipient: parameters})
    relay.drain()
    relay.run("erase", erased, "--reason", "Request 2041", "--yes")
    assert b"lovelace" not in read_stored_bytes(relay)
