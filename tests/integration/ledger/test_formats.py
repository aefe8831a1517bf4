"""Each release reads all older ledger formats completely, and never modifies a newer one.

Until a format is released, regenerate its fixture with GENERATOR after each schema change.
"""

import gzip
import json
import shutil
import time

import pytest

from support import ROOT, build_message, get_outcomes, get_states, send_until_status
from support.messages import make_random_filler
from support.api import ApiClient
from support.format_snapshot import snapshot_ledger
from support.servers.postgresql import create_encoded_database, dump_database, load_dump, run_sql
from support.tables import overwrite_page, query_scalar, query_sqlite

FIXTURES = ROOT / "tests/fixtures/ledger_formats"
GENERATOR = FIXTURES / "make"
FORMAT_DIRECTORIES = sorted(FIXTURES.glob("format-*"))
# A released format also has a PostgreSQL dump and a backup, written by FIXTURES/export.
RELEASED_DIRECTORIES = [path.parent for path in sorted(FIXTURES.glob("*/backup.db.gz"))]
ADA = "ada@example.org"
EXPECTED_STATES = {
    "sent": "sent", "failed": "failed/refused", "superseded": "failed/superseded",
    "rejected": "rejected/conflict", "discarded": "discarded/unknown", "queued": "queued",
    "sending": "held/unknown",
    **{reason: f"held/{reason}"
       for reason in ("unknown", "lookalike", "conflict", "unapproved", "late", "restored")},
}
SCHEMA_QUERY = """SELECT group_concat(line, char(10)) FROM (
    SELECT m.name || ' ' || c.name || ' ' || c.type AS line
        FROM sqlite_master AS m, pragma_table_info(m.name) AS c
    UNION SELECT m.name || ' ' || c.seqno || ' ' || coalesce(c.name, '')
        FROM sqlite_master AS m, pragma_index_info(m.name) AS c ORDER BY 1)"""


def install_fixture(relay, fixture):
    """Copies `fixture` to the relay's data_dir, with no elapsed time so that no window expires."""
    (relay.data_dir / "bodies").mkdir(parents=True)
    for path in (fixture / "data/ledger.db", *fixture.glob("data/bodies/*")):
        shutil.copyfile(path, relay.data_dir / path.relative_to(fixture / "data"))
    query_sqlite(relay.data_dir, f"UPDATE head SET wall = {int(time.time() * 1000)}")
    return relay


@pytest.mark.sqlite_only
def test_current_format_has_fixture_with_same_schema(make_relay):
    new_relay = make_relay()
    fixture = FIXTURES / f"format-{query_scalar(new_relay, 'SELECT version FROM head')}"
    assert fixture in FORMAT_DIRECTORIES, f"no fixture for the current format: run {GENERATOR}"
    copy = install_fixture(make_relay(start=False), fixture)
    expected_schema = query_scalar(new_relay, SCHEMA_QUERY).splitlines()
    assert query_scalar(copy, SCHEMA_QUERY).splitlines() == expected_schema, (
        f"schema changed: increment the format version if it is released, then run {GENERATOR}"
    )


def load_postgresql_fixture(url, fixture):
    load_dump(url, gzip.decompress((fixture / "postgresql.sql.gz").read_bytes()))


def load_expectations(fixture):
    """Returns the contents of expected.json, and each of the fixture's messages by name."""
    return (json.loads((fixture / "expected.json").read_text()),
            {path.stem: path.read_bytes() for path in fixture.glob("mail/*.eml")})


def assert_duplicates_suppressed(relay, ids, messages):
    for name in ("sent", "unkeyed", "unknown", "restored", "sending", "large"):
        reply = relay.send(messages[name])
        assert (reply.disposition, reply.id) == ("duplicate", ids[name]), name
    assert relay.send(messages["erased"], "grace@example.org").id == ids["erased"]


@pytest.mark.parametrize("fixture", FORMAT_DIRECTORIES, ids=lambda fixture: fixture.name)
def test_fixture_opens_completely_and_suppresses_duplicates(make_relay, upstream, fixture):
    relay = install_fixture(make_relay(start=False), fixture)
    if "ledger" in relay.settings:
        relay.run("migrate")
    assert_fixture_is_complete(relay, upstream, fixture)


@pytest.mark.postgresql_only
@pytest.mark.parametrize("fixture", RELEASED_DIRECTORIES, ids=lambda fixture: fixture.name)
@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1"])
def test_postgresql_fixture_is_migrated_completely(make_relay, upstream, fixture, encoding):
    relay = make_relay(start=False)
    url = relay.settings["ledger"]
    if encoding == "UTF8":
        load_postgresql_fixture(url, fixture)
    else:
        old_url = create_encoded_database(url, encoding)
        load_postgresql_fixture(old_url, fixture)
        assert "pg_dump" in relay.configure(ledger=old_url).run("serve", status=1).stderr
        assert f"format-{query_scalar(relay, 'SELECT version FROM head')}" == fixture.name
        load_dump(url, dump_database(old_url))
        relay.configure(ledger=url)
    run_sql(url, f"UPDATE head SET wall = {int(time.time() * 1000)}")
    assert_fixture_is_complete(relay, upstream, fixture)


@pytest.mark.postgresql_only
def test_migration_is_refused_while_older_relay_holds_lease(make_relay):
    relay = make_relay(start=False)
    url = relay.settings["ledger"]
    load_postgresql_fixture(url, FIXTURES / "format-1")
    run_sql(url, f"UPDATE head SET wall = {int(time.time() * 1000)}, relay = relay + 1;"
                 " INSERT INTO relays SELECT relay, 'old-host', wall, clock + 600000 FROM head")
    for command in ("serve", "pause"):
        assert "old-host, of an older release" in relay.run(command, status=1).stderr
    assert query_scalar(relay, "SELECT version FROM head") == 1

    run_sql(url, "UPDATE head SET wall = wall - 600001")
    relay.start()
    # Format 1 selects this column in each batch, so a relay that was only frozen cannot write.
    with pytest.raises(AssertionError, match='"edition" does not exist'):
        run_sql(url, "SELECT edition FROM head")


@pytest.mark.parametrize("fixture", RELEASED_DIRECTORIES, ids=lambda fixture: fixture.name)
def test_backup_fixture_is_validated_and_restored(make_relay, upstream, fixture):
    expected, messages = load_expectations(fixture)
    ids = expected["ids"]
    content = gzip.decompress((fixture / "backup.db.gz").read_bytes())
    relay = make_relay(start=False)
    altered = relay.write_file("altered.db", content.replace(b"Subject: sent", b"Subject: SENT"))
    assert ids["sent"] in relay.run("restore", altered, status=1).stderr

    backup = relay.write_file("backup.db", content)
    assert relay.run_json("restore", backup)[0]["damaged"] == 0
    assert backup.read_bytes() == content
    relay.start().run("verify", "--head", expected["head"])
    assert snapshot_ledger(relay, expected["head"])["events"] == expected["facts"]["events"]
    assert_duplicates_suppressed(relay, ids, messages)
    assert relay.run("show", ids["large"], "--raw").output == messages["large"]
    assert get_states(relay.show_operation(ids["queued"]))[ADA] == "held/restored"
    relay.run("resume")
    relay.drain()
    assert upstream.count_copies() == 0


def assert_fixture_is_complete(relay, upstream, fixture):
    expected, messages = load_expectations(fixture)
    ids = expected["ids"]
    relay.start().run("verify", "--head", expected["head"])
    assert snapshot_ledger(relay, expected["head"]) == expected["facts"]

    api = ApiClient(relay, expected["token"])
    details = {name: api.get(f"operations/{ids[name]}") for name in EXPECTED_STATES}
    assert {name: get_states(operation)[ADA]
            for name, operation in details.items()} == EXPECTED_STATES
    assert (get_outcomes(details["sent"]), details["sent"]["repeats"]) == (["accepted"], 1)
    assert [operation["id"] for operation in relay.list_operations("unkeyed")] == [ids["unkeyed"]]
    assert relay.run("show", ids["sent"], "--raw").output == messages["sent"]

    assert_duplicates_suppressed(relay, ids, messages)
    reply = relay.send(messages["discarded"])
    assert (reply.disposition, reply.id) == ("duplicate", ids["discarded"])
    assert relay.send(messages["rejected"]).code >= 500

    relay.reload(policy={"approval": "required"})
    assert relay.send(messages["unsubmitted"]).disposition == "queued"
    relay.run("release", ids["unapproved"], "--reason", "checked")
    assert upstream.count_copies() == 0
    relay.run("resume")
    relay.drain()
    assert upstream.count_copies() == 4
    assert any(sent.data.endswith(messages["large"][-130_000:]) for sent in upstream.messages)


def read_directory_tree(directory):
    return {path.relative_to(directory): (path.stat().st_mode, path.is_file() and path.read_bytes())
            for path in (directory, *directory.rglob("*"))}


def assert_commands_reject_newer_format(relay, backup, *extra):
    for command in (["serve"], ["list"], ["pause"], ["backup", backup], *extra):
        assert "newer sendonce" in relay.run(*command, status=1).stderr, command


@pytest.mark.sqlite_only
def test_newer_format_is_rejected_without_modification(make_relay, tmp_path):
    relay = install_fixture(make_relay(start=False, data_dir=tmp_path / "100% new? #1"),
                            FORMAT_DIRECTORIES[-1])
    query_scalar(relay, "UPDATE head SET version = version + 1")
    before = read_directory_tree(relay.data_dir)
    assert_commands_reject_newer_format(relay, tmp_path / "backup.db", ["status"], ["verify"],
                                        ["prune"], ["erase", ADA, "--reason", "asked", "--yes"])
    assert read_directory_tree(relay.data_dir) == before


def test_newer_format_is_not_recovered_after_crash(relay, upstream, tmp_path):
    large_message = build_message("Large", make_random_filler(140_000))
    send_until_status("sending", relay, upstream, large_message)
    query_scalar(relay, "UPDATE head SET version = version + 1")
    relay.kill()
    relay.should_verify = False

    def read_data_files():
        # SQLite readers write read marks to the -shm file, which contains no ledger data.
        return {path: content for path, content in read_directory_tree(relay.data_dir).items()
                if path.name != "ledger.db-shm"}

    before = read_data_files()
    assert_commands_reject_newer_format(relay, tmp_path / "backup.db")
    assert read_data_files() == before
    assert query_scalar(relay, "SELECT count(*) FROM queue WHERE intent IS NOT NULL") == 1


@pytest.mark.sqlite_only
def test_ledger_with_older_page_size_is_repaired(make_relay, upstream):
    fixture = FIXTURES / "format-2"
    relay = install_fixture(make_relay(start=False), fixture).start()
    relay.stop()
    assert query_scalar(relay, "PRAGMA page_size") == 4096
    overwrite_page(relay.data_dir / "ledger.db", query_scalar(
        relay, "SELECT rootpage FROM sqlite_schema WHERE name = 'recipients_by_name'"))
    expected, messages = load_expectations(fixture)
    assert_duplicates_suppressed(relay.start(), expected["ids"], messages)
    assert len(relay.list_events("salvaged")) == 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize("fixture", FORMAT_DIRECTORIES, ids=lambda fixture: fixture.name)
def test_stored_header_digests_are_compared_with_new_mail(make_relay, upstream, fixture):
    relay = install_fixture(make_relay(start=False, policy={"ignore_headers": ["X-Try"]}), fixture)
    expected, messages = load_expectations(fixture)
    reply = relay.start().send(b"X-Try: 2\r\n" + messages["sent"])
    assert (reply.disposition, reply.id) == ("duplicate", expected["ids"]["sent"])
    reply = relay.send(messages["sent"].replace(b"Subject: sent", b"Subject: other"))
    assert reply.code == 554 and "subject" in reply.text and "body" not in reply.text
    assert upstream.count_copies() == 0
