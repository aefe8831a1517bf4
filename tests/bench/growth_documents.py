"""How the cost of a fingerprint grows with a PDF or ZIP attachment."""

import io
import random
import subprocess
import zipfile
import zlib

from support import BINARY
from support.fingerprints import build_attachment_message, compute_digests

from growth import measure_wall_time, print_growth
from harness import make_scratch_directory

REPETITIONS = 5


def build_pdf(objects):
    content = bytearray(b"%PDF-1.4\n")
    offsets = []
    for number, body in enumerate([b"<< /CreationDate (D:20270102120000Z) >>", *objects], 1):
        offsets.append(b"%010d 00000 n \n" % len(content))
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return bytes(content) + (
        b"xref\n0 %d\n0000000000 65535 f \n%strailer\n<< /Info 1 0 R >>\nstartxref\n%d\n%%%%EOF\n"
        % (len(offsets) + 1, b"".join(offsets), len(content)))


def build_stream(data):
    return b"<< /Filter /FlateDecode /Length %d >>\nstream\n%s\nendstream" % (len(data), data)


def build_zip(entries):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return output.getvalue()


def build_paged_pdf(rng, size):
    page = (b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595.28 841.89] /Contents %d 0 R\n"
            b"/Resources << /Font << /F1 3 0 R /F2 4 0 R >> /ProcSet [/PDF /Text] >> >>")
    return build_pdf(body for number in range(size // 1500) for body in (
        page % (2 * number + 3), build_stream(zlib.compress(rng.randbytes(1200)))))


def build_tagged_pdf(rng, size):
    element = b"<< /Type /StructElem /S /TD /P %d 0 R /Pg %d 0 R /K [%d] /A << /O /Table >> %s >>"
    return build_pdf(
        element % (rng.randrange(9999), rng.randrange(999), number, b"/Alt (Table cell) " * 4)
        for number in range(size // 200))


def build_documents(size):
    rng = random.Random(size)
    return {
        "an opaque file, for comparison": rng.randbytes(size),
        "PDF with 500 KB images": build_pdf(build_stream(rng.randbytes(500_000))
                                            for _ in range(size // 500_000)),
        "PDF with 1.5 KB pages": build_paged_pdf(rng, size),
        "PDF with 200-byte objects": build_tagged_pdf(rng, size),
        "ZIP with 500 KB files": build_zip((f"{number}.jpg", rng.randbytes(500_000))
                                           for number in range(size // 500_000)),
        "ZIP with 2 KB files": build_zip((f"data/{number}.csv", rng.randbytes(1900))
                                         for number in range(size // 2000)),
        "ZIP with 30 KB PDF files": build_zip((f"{number}.pdf", build_paged_pdf(rng, 30_000))
                                              for number in range(size // 30_000)),
    }


def time_documents(size_kb):
    results = {}
    with make_scratch_directory() as directory:
        for index, (label, content) in enumerate(build_documents(size_kb * 1000).items()):
            [digests] = compute_digests(directory, [build_attachment_message(content)])
            assert (digests["fingerprint"] != digests["hash"]) == bool(index), label
            command = [BINARY, "hash", "--data", directory, *[digests["file"]] * REPETITIONS]
            results[label] = measure_wall_time(
                lambda: subprocess.run(command, check=True, capture_output=True)) / REPETITIONS
    return results


def measure_documents(options):
    """Hashes and fingerprints of PDF and ZIP attachments, at two sizes"""
    print_growth(options, "Attachment size in KB", 3000, time_documents)


DOCUMENT_BENCHMARKS = {"documents": measure_documents}
