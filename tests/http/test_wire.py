"""The stream, read as the protocol page describes it and with none of our own code."""

import json
import struct
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import xxhash

from feedline import FeedlineError, UnavailableError
from feedline._loading.feed import Terms
from feedline._loading.unpacking import read_batch
from feedline._wire.frames import FrameReader
from feedline._wire.payload import Column, write_payload
from feedline._wire.tensors import Tensor
from support.data import MEAN, STD, training
from support.tiers import program


@pytest.fixture(scope="module")
def name(host, photos):
    return host(training(photos))


def frame(kind, payload=b"", version=1, length=None):
    fields = struct.pack(
        "<4sHHQQ", b"FDLN", version, kind, length or len(payload), xxhash.xxh3_64_intdigest(payload)
    )
    return fields + struct.pack("<Q", xxhash.xxh3_64_intdigest(fields)) + payload


def frames_of(body):
    while body:
        kind, length = struct.unpack_from("<6xHQ", body)
        payload = body[32 : 32 + length]
        assert body[: 32 + length] == frame(kind, payload)
        body = body[32 + length :]
        if kind != 2:
            yield kind, payload


def about(payload):
    header = json.loads(payload[8 : 8 + int.from_bytes(payload[:8], "little")])
    return json.loads(header["__metadata__"]["feedline"])


def feed(data, piece):
    reader, frames = FrameReader(), []
    while data:
        count = min(piece, len(data), len(reader.space()))
        reader.space()[:count], data = data[:count], data[count:]
        if whole := reader.advance(count):
            frames.append((whole.kind, whole.payload.tobytes()))
    return frames


@pytest.mark.full
def test_a_batch_fetched_with_curl_loads_with_safetensors(server, name, tmp_path):
    url = f"{server.url}/v1/pipelines/{name}/batches/1?epoch=2&rank=1&world_size=2"
    command = [program("curl"), "-fsS", "--noproxy", "*", "-o", tmp_path / "batch", url]
    subprocess.run(command, check=True)
    tensors = safetensors.numpy.load_file(tmp_path / "batch")
    batch = list(server.client.loader(name, epoch=2, rank=1, world_size=2))[1]
    expected = {**batch, "feedline.ids": batch.ids, "feedline.valid": batch.valid}
    np.testing.assert_equal(tensors, expected)


def test_pixels_travel_as_uint8_only_to_a_client_that_can_finish_them(server, name):
    def first(**query):
        response = server.get(f"/v1/pipelines/{name}/stream", offset=3, steps=1, **query)
        assert response.headers["transfer-encoding"] == "chunked"
        (kind, payload), end = frames_of(response.content)
        assert (kind, end) == (1, (4, b""))
        return safetensors.numpy.load(payload)["image"], about(payload)["fields"]["image"]["finish"]

    (finished, nothing), (raw, steps) = first(finish="unheard-of"), first(finish="normalize")
    assert (nothing, raw.dtype, [step["op"] for step in steps]) == ([], np.uint8, ["normalize"])
    mean, std = np.float32([MEAN, STD])[..., None, None]
    assert np.array_equal((raw - mean) / std, finished)


def test_frames_are_read_however_the_bytes_are_split():
    sent = [(1, b"abc" * 20), (2, b""), (77, b"from a later version"), (4, b"")]
    data = b"".join(frame(*each) for each in sent)
    for piece in range(1, 70):
        assert feed(data, piece) == sent


def test_any_flipped_bit_is_noticed_and_a_cut_frame_never_comes_out():
    data = frame(1, b"payload")
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(UnavailableError, match="checksum"):
            feed(bytes(damaged), 999)
        assert feed(data[: bit // 8], 999) == []


@pytest.mark.parametrize(
    ("claim", "says"), [({"version": 2}, "upgrade"), ({"length": 2**60}, "limit")]
)
def test_a_frame_that_cannot_be_read_is_refused_before_its_payload(claim, says):
    with pytest.raises(FeedlineError, match=says):
        feed(frame(1, **claim), 999)


def claiming(shape, finish):
    column = Column("dense", Tensor(shape, [np.zeros(0, np.uint8)]), finish=finish)
    facts = {"epoch": 0, "step": 0, "skipped": []}
    return b"".join(write_payload({"x": column}, np.zeros(1), np.ones(1, bool), facts))


@pytest.mark.parametrize(
    ("payload", "says"),
    [
        (b"", "cannot be read"),
        (claiming((5, 5), []), "cannot be read"),
        (claiming((1 << 60, 0), [{"op": "rescale"}]), "max_frame_bytes"),
        (claiming((1, 0), [{"op": "pad", "shape": [1 << 50], "fill": 0}]), "max_frame_bytes"),
    ],
    ids=["empty", "short", "endless rows", "endless padding"],
)
def test_a_payload_that_lies_under_a_true_checksum_is_refused(payload, says):
    terms = Terms("", np.empty, skip_crashes=False, max_frame_bytes=1 << 30)
    with pytest.raises(FeedlineError, match=says):
        read_batch(np.frombuffer(payload, np.uint8), terms)
