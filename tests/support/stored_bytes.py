"""Reads what a ledger stores, including the contents of its compressed values."""

import contextlib
import ctypes
import re
import sqlite3

from .relay import ROOT
from .servers.postgresql import run_sql

FRAME_MAGIC = b"\x28\xb5\x2f\xfd"
DETAIL_DICTIONARY = (ROOT / "src/ledger/db/sqlite/detail.zdict").read_bytes()
MAX_CONTENT_SIZE = 1 << 20
TEXT_TABLES = ("operations", "recipients", "events", "alerts", "conditions")

_lz4 = ctypes.CDLL("liblz4.so.1")
_zstd = ctypes.CDLL("libzstd.so.1")
_zstd.ZSTD_createDCtx.restype = ctypes.c_void_p
_zstd.ZSTD_findFrameCompressedSize.restype = ctypes.c_ssize_t
_zstd.ZSTD_decompress_usingDict.restype = ctypes.c_ssize_t
_decoder = ctypes.c_void_p(_zstd.ZSTD_createDCtx())
_output = ctypes.create_string_buffer(MAX_CONTENT_SIZE)


def decompress_frame(data):
    """Returns the content of the frame at the start of `data`, or b"" if it is invalid."""
    size = _zstd.ZSTD_findFrameCompressedSize(data, ctypes.c_size_t(len(data)))
    if size > 0:
        size = _zstd.ZSTD_decompress_usingDict(
            _decoder, _output, ctypes.c_size_t(MAX_CONTENT_SIZE), data, ctypes.c_size_t(size),
            DETAIL_DICTIONARY, ctypes.c_size_t(len(DETAIL_DICTIONARY)))
    return ctypes.string_at(_output, max(size, 0))


def decode_detail(value):
    """Returns the JSON bytes of an `events.detail` value from SQLite."""
    return value.encode() if isinstance(value, str) else decompress_frame(value)


def decode_body(row):
    """Returns a `bodies.bytes` value, decompressed if it is an LZ4 block."""
    size = _lz4.LZ4_decompress_safe(row, _output, len(row), MAX_CONTENT_SIZE)
    return ctypes.string_at(_output, size) if size > 0 else row


def _read_rows(relay):
    if url := relay.settings.get("ledger"):
        text = " UNION ALL ".join(f"SELECT CAST({table} AS text) FROM {table}"
                                  for table in TEXT_TABLES)
        bodies = ("SELECT encode(bytes, 'hex') FROM bodies"
                  " UNION ALL SELECT encode(bytes, 'hex') FROM body_parts")
        return ([row.encode() for row in run_sql(url, text)]
                + [decode_body(bytes.fromhex(row)) for row in run_sql(url, bodies)])
    uri = (relay.data_dir / "ledger.db").as_uri() + "?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as ledger:
        return ([decode_body(row) for row, in ledger.execute("SELECT bytes FROM bodies")]
                + [decode_detail(row or "")
                   for row, in ledger.execute("SELECT detail FROM events")])


def read_stored_bytes(relay):
    """Returns the data directory's files, every Zstandard frame in them, and the ledger's rows."""
    files = [path.read_bytes() for path in relay.data_dir.rglob("*") if path.is_file()]
    frames = [decompress_frame(content[match.start():match.start() + 65536])
              for content in files for match in re.finditer(re.escape(FRAME_MAGIC), content)]
    return b"".join(files + frames + _read_rows(relay))
