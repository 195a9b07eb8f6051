"""The protobuf messages inside TFRecord and OFRecord files, declared here for the runtime."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from feedline_service.core.failures import BadSampleError

LIST_PREFIX = "feature_lists."
_Proto = descriptor_pb2.FieldDescriptorProto
_TYPES = {
    "bytes": _Proto.TYPE_BYTES,
    "float32": _Proto.TYPE_FLOAT,
    "float64": _Proto.TYPE_DOUBLE,
    "int32": _Proto.TYPE_INT32,
    "int64": _Proto.TYPE_INT64,
}


class Record(NamedTuple):
    features: Mapping[str, Any]
    lists: Mapping[str, Any]
    """A SequenceExample's, with a feature for each step. Their keys begin with LIST_PREFIX."""

    def all_keys(self) -> list[str]:
        return [*self.features, *(LIST_PREFIX + key for key in self.lists)]

    def value(self, key: str, *, flat: bool = False) -> Any:
        """None if there is no such key. Steps of numbers make rows, unless `flat`."""
        if key in self.features:
            return _values_of(self.features[key])
        if key.startswith(LIST_PREFIX) and (inner := key.removeprefix(LIST_PREFIX)) in self.lists:
            return _joined(key, list(map(_values_of, self.lists[inner].feature)), flat)
        return None


class FeatureFormat:
    """A map from names to features, each of which is one list of one of `kinds`."""

    def __init__(self, kinds: Sequence[str], *, wrapped: bool) -> None:
        file = descriptor_pb2.FileDescriptorProto(name="features.proto", syntax="proto3")

        def add(message: Any, name: str, number: int, **details: Any) -> None:
            message.field.add(name=name, number=number, **details)

        def add_map(name: str, value_type: str) -> None:
            message = file.message_type.add(name=name)
            entry = message.nested_type.add(name="FeatureEntry", options={"map_entry": True})
            add(entry, "key", 1, type=_Proto.TYPE_STRING)
            add(entry, "value", 2, type_name=value_type)
            add(message, "feature", 1, type_name=entry.name, label=_Proto.LABEL_REPEATED)

        feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
        for number, kind in enumerate(kinds, 1):
            values = file.message_type.add(name=f"List_{kind}")
            add(values, "value", 1, type=_TYPES[kind], label=_Proto.LABEL_REPEATED)
            add(feature, kind, number, type_name=values.name, oneof_index=0)
        steps = file.message_type.add(name="FeatureList")
        add(steps, "feature", 1, type_name="Feature", label=_Proto.LABEL_REPEATED)
        add_map("Features", "Feature")
        add_map("FeatureLists", "FeatureList")
        # An Example is a SequenceExample that has only its context.
        example = file.message_type.add(name="Example")
        add(example, "features", 1, type_name="Features")
        add(example, "lists", 2, type_name="FeatureLists")

        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        top = pool.FindMessageTypeByName("Example" if wrapped else "Features")
        self._message: Any = message_factory.GetMessageClass(top)
        self._wrapped = wrapped

    def parse(self, record: memoryview) -> Record:
        try:
            message = self._message.FromString(record)
        except DecodeError:
            raise BadSampleError("the record is damaged: it is not a map of features") from None
        if not self._wrapped:
            return Record(message.feature, {})
        lists = message.lists.feature if message.HasField("lists") else {}
        return Record(message.features.feature, lists)


def _values_of(feature: Any) -> Any:
    """A flat array, or a list of bytes. A feature that has no kind is an empty list."""
    if (kind := feature.WhichOneof("kind")) is None:
        return []
    values = getattr(feature, kind).value[:]  # Slicing makes a list in one native call.
    return values if kind == "bytes" else np.array(values, kind)


def _joined(key: str, steps: list[Any], flat: bool) -> Any:
    filled = [step for step in steps if len(step)]
    kinds = {str(getattr(step, "dtype", "bytes")) for step in filled or steps}
    if len(kinds) > 1:
        raise BadSampleError(f"the steps of {key!r} hold values of different types")
    if not steps or isinstance((filled or steps)[0], list):
        if any(len(step) != 1 for step in steps):
            raise BadSampleError(f"the steps of {key!r} do not hold one string each")
        return [string for (string,) in steps]
    if flat:
        return np.concatenate(filled or steps)
    if len(set(map(len, steps))) > 1:
        raise BadSampleError(
            f"the steps of {key!r} differ in length; declare shape: [null] to join them"
        )
    return np.stack(steps)


EXAMPLE = FeatureFormat(["bytes", "float32", "int64"], wrapped=True)
ONEFLOW = FeatureFormat(["bytes", "float32", "float64", "int32", "int64"], wrapped=False)
