"""The protobuf messages inside TFRecord and OFRecord files, declared here for the runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from feedline_service.core.failures import BadSampleError

_Proto = descriptor_pb2.FieldDescriptorProto
_TYPES = {
    "bytes": _Proto.TYPE_BYTES,
    "float32": _Proto.TYPE_FLOAT,
    "float64": _Proto.TYPE_DOUBLE,
    "int32": _Proto.TYPE_INT32,
    "int64": _Proto.TYPE_INT64,
}


class FeatureFormat:
    """A map from names to features, each of which is one list of one of `kinds`."""

    def __init__(self, kinds: Sequence[str], *, wrapped: bool) -> None:
        file = descriptor_pb2.FileDescriptorProto(name="features.proto", syntax="proto3")

        def add(message: Any, name: str, number: int, **details: Any) -> None:
            message.field.add(name=name, number=number, **details)

        feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
        for number, kind in enumerate(kinds, 1):
            values = file.message_type.add(name=f"List_{kind}")
            add(values, "value", 1, type=_TYPES[kind], label=_Proto.LABEL_REPEATED)
            add(feature, kind, number, type_name=values.name, oneof_index=0)
        features = file.message_type.add(name="Features")
        entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
        add(entry, "key", 1, type=_Proto.TYPE_STRING)
        add(entry, "value", 2, type_name="Feature")
        add(features, "feature", 1, type_name=entry.name, label=_Proto.LABEL_REPEATED)
        add(file.message_type.add(name="Example"), "features", 1, type_name="Features")

        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        top = pool.FindMessageTypeByName("Example" if wrapped else "Features")
        self._message: Any = message_factory.GetMessageClass(top)
        self._wrapped = wrapped

    def parse(self, record: memoryview) -> Mapping[str, Any]:
        try:
            message = self._message.FromString(record)
        except DecodeError:
            raise BadSampleError("the record is damaged: it is not a map of features") from None
        features: Mapping[str, Any] = (message.features if self._wrapped else message).feature
        return features


def values_of(feature: Any) -> Any:
    """A flat array, or a list of bytes. A feature that has no kind is an empty list."""
    if (kind := feature.WhichOneof("kind")) is None:
        return []
    values = getattr(feature, kind).value[:]  # Slicing makes a list in one native call.
    return values if kind == "bytes" else np.array(values, kind)


EXAMPLE = FeatureFormat(["bytes", "float32", "int64"], wrapped=True)
ONEFLOW = FeatureFormat(["bytes", "float32", "float64", "int32", "int64"], wrapped=False)
