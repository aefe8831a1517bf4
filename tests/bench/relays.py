"""The two relays under test, each in a scratch directory and on loopback."""

import collections
import contextlib
import os
import pathlib
import shutil
import signal
import socket
import sqlite3
import subprocess

from support import Relay, reserve_port, run_sendonce, unpack_packages, wait_until

BENCH_DIRECTORY = pathlib.Path(__file__).resolve().parent
UPSTREAM_CONNECTIONS = 20


def get_total_pss(pids):
    """Returns the total proportional set size of `pids`, in MB."""
    kilobytes = 0
    for pid in pids:
        try:
            lines = pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        except OSError:
            continue
        kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return kilobytes / 1024


def get_device_written_bytes(path):
    """Returns the bytes written to the block device of `path`, or 0 if it has none.

    /proc/PID/io would count a whole large folio for each changed page.
    """
    os.sync()
    device = os.stat(path).st_dev
    statistics = pathlib.Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(statistics.read_text().split()[6]) * 512 if statistics.exists() else 0


class Sendonce:
    """Uses the default settings, except for addresses and, with TLS, a certificate and account."""

    def __init__(self, directory, sink_port, *, preload=None, certificate=None, **settings):
        self.relay = Relay(directory, environment={"LD_PRELOAD": preload})
        upstream = {"url": f"smtp://127.0.0.1:{sink_port}"}
        if certificate:
            upstream.update(user="bench", ca_file=certificate.ca_file,
                            password_file=self.relay.write_file("password", "bench"))
            password_hash = run_sendonce("passwd", input="bench\n").stdout.strip()
            settings.update(
                listener={"tls": "starttls", "cert": certificate.cert, "key": certificate.key},
                clients=[{"name": "bench", "password_hash": password_hash}])
        self.relay.configure(upstreams=[upstream], **settings).start()
        self.port = self.relay.port

    def get_memory_mb(self):
        return get_total_pss([self.relay.process.pid])

    def read_counters(self):
        """Returns CPU microseconds by thread name, and the bytes written to the ledger's device."""
        process = pathlib.Path(f"/proc/{self.relay.process.pid}")
        microseconds = collections.Counter()
        for thread in process.glob("task/*"):
            name = "loop" if thread.name == process.name else (thread / "comm").read_text().strip()
            microseconds[name] += int((thread / "schedstat").read_text().split()[0]) / 1000
        return microseconds, get_device_written_bytes(self.relay.data_dir)

    def get_record_bytes(self):
        """Returns the size of the SQLite ledger's tables and indexes, except those of bodies."""
        path = self.relay.data_dir / "ledger.db"
        with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as ledger:
            return ledger.execute("SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name)"
                                  " WHERE tbl_name NOT LIKE 'bod%'").fetchone()[0]

    def stop(self):
        self.relay.stop()


class Postfix:
    """Tuned for throughput: no DNS lookups, rewriting or throttling, and long-lived processes.
    It syncs each message before the 250 reply, as by default. It requires root."""

    # Postfix requires a dedicated user and group. These exist on every Debian system.
    OWNER, GROUP = "mail", "news"
    SERVICES = {
        "cleanup": "unix n - n - 0 cleanup", "qmgr": "unix n - n 300 1 qmgr",
        "rewrite": "unix - - n - - trivial-rewrite", "smtp": "unix - - n - - smtp",
        "relay": "unix - - n - - smtp", "bounce": "unix - - n - 0 bounce",
        "defer": "unix - - n - 0 bounce", "trace": "unix - - n - 0 bounce",
        "retry": "unix - - n - - error", "error": "unix - - n - - error",
        "flush": "unix n - n - 0 flush", "proxymap": "unix - - n - - proxymap",
        "scache": "unix - - n - 1 scache", "tlsmgr": "unix - - n - 1 tlsmgr",
        "tlsproxy": "unix - - n - 0 tlsproxy", "postlog": "unix-dgram n - n - 1 postlogd",
    }

    def __init__(self, directory, sink_port, *, cache, preload=None, certificate=None):
        self.package = unpack_packages("postfix", BENCH_DIRECTORY)
        self.directory = directory
        self.port = reserve_port()
        environment = {"LD_LIBRARY_PATH": self.package.environment["LD_LIBRARY_PATH"],
                       "MAIL_CONFIG": str(directory),
                       **({"LD_PRELOAD": preload} if preload else {})}
        settings = self._make_settings(sink_port, "yes" if cache else "no", environment)
        if certificate:
            settings.update(self._configure_tls_and_auth(
                certificate, settings["smtp_connection_cache_on_demand"]))
        services = {f"127.0.0.1:{self.port}": "inet n - n - - smtpd", **self.SERVICES}
        for name, table, separator in (("main.cf", settings, " = "), ("master.cf", services, " ")):
            (directory / name).write_text("".join(f"{k}{separator}{v}\n" for k, v in table.items()))
            os.utime(directory / name, (0, 0))  # Postfix delays reading recently modified files.
        self._make_queue()
        self.process = subprocess.Popen(
            [self.package.root / "usr/lib/postfix/sbin/master", "-c", directory], env=environment)
        wait_until(self._is_accepting, "Postfix to start")

    def _make_settings(self, sink_port, cache, environment):
        root = self.package.root
        return {
            "compatibility_level": "3.6", "myhostname": "peer.example.com",
            "daemon_directory": root / "usr/lib/postfix/sbin", "meta_directory": self.directory,
            "shlib_directory": root / "usr/lib/postfix",
            "queue_directory": self.directory / "queue",
            "data_directory": self.directory / "data", "maillog_file": self.directory / "log",
            "maillog_file_prefixes": self.directory, "import_environment": " ".join(environment),
            "mail_owner": self.OWNER, "setgid_group": self.GROUP,
            "inet_interfaces": "127.0.0.1", "inet_protocols": "ipv4", "mynetworks": "127.0.0.1",
            "mydestination": "", "alias_maps": "", "local_recipient_maps": "",
            "relayhost": f"[127.0.0.1]:{sink_port}", "message_size_limit": 60_000_000,
            "mailbox_size_limit": 0, "smtpd_peername_lookup": "no",
            "smtp_dns_support_level": "disabled", "smtp_host_lookup": "native",
            "in_flow_delay": 0, "smtpd_client_connection_count_limit": 0, "max_use": 100_000,
            "local_header_rewrite_clients": "", "disable_mime_input_processing": "yes",
            "initial_destination_concurrency": UPSTREAM_CONNECTIONS,
            "default_destination_concurrency_limit": UPSTREAM_CONNECTIONS,
            "smtp_connection_cache_on_demand": cache,
            "smtp_connection_cache_destinations": "static:all" if cache == "yes" else "",
            "smtp_connection_cache_time_limit": "30s", "connection_cache_ttl_limit": "30s",
        }

    def _configure_tls_and_auth(self, certificate, cache):
        (self.directory / "sasl").mkdir()
        accounts = self.directory / "sasl/accounts"
        (self.directory / "sasl/smtpd.conf").write_text(
            f"mech_list: PLAIN\nsasldb_path: {accounts}\n")
        subprocess.run([self.package.root / "usr/sbin/saslpasswd2", "-cp", "-f", accounts, "-u",
                        "example.com", "bench"], input=b"bench", env=self.package.environment,
                       check=True)
        shutil.chown(accounts, self.OWNER)
        return {
            "smtpd_tls_security_level": "encrypt", "smtpd_tls_cert_file": certificate.cert,
            "smtpd_tls_key_file": certificate.key, "smtpd_sasl_auth_enable": "yes",
            "smtpd_sasl_local_domain": "example.com",
            "cyrus_sasl_config_path": self.directory / "sasl",
            "smtp_tls_security_level": "secure", "smtp_tls_CAfile": certificate.ca_file,
            "smtp_tls_secure_cert_match": "localhost", "smtp_tls_connection_reuse": cache,
            "smtp_tls_session_cache_database": "btree:$data_directory/sessions",
            "smtp_sasl_auth_enable": "yes", "smtp_sasl_password_maps": "static:bench:bench",
            "smtp_sasl_security_options": "",
        }

    def _make_queue(self):
        (self.directory / "queue/pid").mkdir(parents=True)
        names = "incoming active deferred defer bounce trace corrupt flush hold private public"
        for path in [self.directory / "data",
                     *(self.directory / "queue" / n for n in names.split())]:
            path.mkdir(0o700)
            shutil.chown(path, self.OWNER)

    def _is_accepting(self):
        assert self.process.poll() is None, "Postfix did not start"
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.settimeout(10)
                return connection.recv(3) == b"220"
        except ConnectionRefusedError:
            return False

    def get_memory_mb(self):
        pid = self.process.pid
        children = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return get_total_pss([pid, *children])

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()
