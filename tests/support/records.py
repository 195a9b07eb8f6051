"""Writes record files from the formats' definitions, with no protobuf or CRC library."""

import struct

EXAMPLE_KINDS = {"bytes": 1, "float32": 2, "int64": 3}
ONEFLOW_KINDS = {"bytes": 1, "float32": 2, "float64": 3, "int32": 4, "int64": 5}


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def delimited(field, data):
    return varint(field << 3 | 2) + varint(len(data)) + data


def _feature(kind, values, kinds, packed):
    return delimited(kinds[kind], _value_list(kind, values, packed)) if kind else b""


def _value_list(kind, values, packed):
    if kind == "bytes":
        return b"".join(delimited(1, value) for value in values)
    tag, code = {"float32": (b"\x0d", "<f"), "float64": (b"\x09", "<d")}.get(kind, (b"\x08", None))
    items = [struct.pack(code, value) if code else varint(value) for value in values]
    return delimited(1, b"".join(items)) if packed else b"".join(tag + item for item in items)


def _feature_map(features, kinds, packed):
    return b"".join(
        delimited(
            1,
            delimited(1, key.encode()) + delimited(2, _feature(kind, values, kinds, packed)),
        )
        for key, (kind, values) in features.items()
    )


def _feature_list(kind, steps):
    return b"".join(delimited(1, _feature(kind, step, EXAMPLE_KINDS, True)) for step in steps)


def tfrecord(features, packed=True, lists=None):
    """`features` maps each key to its kind and values, and `lists` to its kind and steps."""
    data = delimited(1, _feature_map(features, EXAMPLE_KINDS, packed))
    if lists:
        entries = (
            delimited(1, delimited(1, key.encode()) + delimited(2, _feature_list(*each)))
            for key, each in lists.items()
        )
        data += delimited(2, b"".join(entries))
    length = struct.pack("<Q", len(data))
    return length + masked_crc(length) + data + masked_crc(data)


def ofrecord(features, packed=True):
    data = _feature_map(features, ONEFLOW_KINDS, packed)
    return struct.pack("<Q", len(data)) + data
