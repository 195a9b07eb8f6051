"""Any text is a spec or a SpecError."""

import contextlib
import json

import atheris
import yaml
from driver import fuzz

with atheris.instrument_imports(include=["feedline"]):
    from feedline import SpecError
    from feedline._specs.documents import parse_document
    from feedline._specs.pipeline import PipelineSpec

SPEC = b"""
source: {type: image_folder, path: a, class_indexing: {b: 1}, limit: !!int 3}
transforms:
  - {op: decode, mode: gray}
  - &resize {op: resize, size: [2, 3]}
  - {<<: *resize, interpolation: area}
  - {op: random_resized_crop, size: 4, scale: [0.1, 1.0]}
  - {op: normalize, mean: [1.5], std: 2}
batch: {size: 2, collate: pad, last: drop}
shuffle: true
"""


def check(data: bytes) -> None:
    for is_json in (False, True):
        with contextlib.suppress(SpecError):
            spec = PipelineSpec._parse(parse_document(data, is_json=is_json, max_bytes=1 << 16))
            stored = json.dumps(spec._document(), allow_nan=False, ensure_ascii=False).encode()
            assert PipelineSpec._parse(json.loads(stored))._document() == spec._document()


fuzz(check, [SPEC, json.dumps(yaml.safe_load(SPEC)).encode()])
