"""Any file is read as records, all of it accounted for, or refused with one of our own errors."""

import contextlib
import gzip
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
from driver import fuzz

sys.path.append(str(Path(__file__).parents[1] / "tests"))
with atheris.instrument_imports(include=["feedline_service"]):
    from feedline import FeedlineError, sources
    from feedline_service.core.failures import BadSampleError
    from feedline_service.core.rng import Rng
    from support.records import masked_crc, ofrecord, tfrecord
    from support.scans import reader_of

FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name, "records")
FEATURES = {"a": ("bytes", [b"abc"]), "b": ("int64", [1, -2]), "c": ("float32", [0.5])}


def count_in(content: bytes, source: type[sources.TFRecord | sources.OFRecord]) -> int | None:
    FILE.write_bytes(content)
    try:
        reader = reader_of(source(FILE), max_record_bytes=1 << 16, max_spool_bytes=1 << 20)
    except FeedlineError:
        return None
    for number in range(len(reader)):
        with contextlib.suppress(BadSampleError):
            reader.read(number, Rng(0, 0, number, 0))
    return len(reader)


def with_true_crcs(content: bytes) -> tuple[bytes, int | None]:
    """An OFRecord file framed as TFRecord, and its number of records if it ends at one."""
    framed, count = b"", 0
    while content:
        length = int.from_bytes(head := content[:8], "little")
        record, content = content[8 : 8 + length], content[8 + length :]
        framed += head + masked_crc(head) + record + masked_crc(record)
        if len(head) < 8 or len(record) < length:
            return framed[:-4], None
        count += 1
    return framed, count


def check(data: bytes) -> None:
    framed, count = with_true_crcs(data)
    count_in(data, sources.TFRecord)
    assert count_in(data, sources.OFRecord) in (None, count)
    assert (plain := count_in(framed, sources.TFRecord)) in (None, count)
    half = len(framed) // 2
    members = gzip.compress(framed[:half]) + gzip.compress(framed[half:])
    assert count_in(members, sources.TFRecord) == plain


tf, of = tfrecord(FEATURES), ofrecord(FEATURES)
unchecked = tf[:8] + tf[12:-4]
fuzz(
    check,
    [tf * 2, gzip.compress(tf), zlib.compress(tf), of + ofrecord(FEATURES, False), unchecked * 2],
)
