"""Says so when a server lacks what this client needs, or means another thing by a name."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from feedline._errors import FeedlineError, SpecError, UsageError
from feedline._remote.endpoint import Endpoint
from feedline._specs.base import NamedSpec, Spec
from feedline._specs.built_in import classes_within
from feedline._specs.op import Op
from feedline._specs.pipeline import PipelineSpec
from feedline._specs.precedence import built_in_base, is_built_in, label
from feedline._specs.released import PARAMETERS
from feedline._specs.source import Source

_UNKNOWN = re.compile(r"(?P<place>[^:]+): unknown (key|(op|source|value) [^;]*)(?=;)")
_BARE_PIPELINE = {"source": {"type": "text", "path": "any"}, "transforms": []}


@dataclass(frozen=True)
class Peer:
    """A server as it is now. It is asked once, and only if need be."""

    endpoint: Endpoint

    @cached_property
    def _info(self) -> Mapping[str, Any]:
        return dict(self.endpoint.call("GET", "/v1/info"))

    def __str__(self) -> str:
        return f"the server at {self.endpoint.url} (Feedline {self._info['version']})"

    def has(self, feature: str) -> bool:
        return feature in self._info.get("features", ())

    def require(
        self, feature: str, error: type[FeedlineError] = UsageError, fix: str = "upgrade it"
    ) -> None:
        if not self.has(feature):
            raise error(f"{self} lacks the feature {feature!r}; {fix}")

    def check_meanings(self, pipeline: object) -> None:
        """A class says whose op or source is meant, which its name in a document does not."""
        for spec in dict.fromkeys(classes_within(pipeline)):
            if (feature := label(spec)) in PARAMETERS:
                continue
            what = f"{spec._noun} {spec._name!r}"
            if is_built_in(spec):
                fix = f"upgrade it if it is older, or else rename its plugin's {what}"
                self.require(feature, SpecError, fix)
            elif self.has(feature):
                raise SpecError(
                    f"{self} would run its built-in {what} in place of that of {spec.__module__}; "
                    "load yours there with --plugin"
                )

    def explain(self, refusal: SpecError, document: Any) -> SpecError:
        found = _UNKNOWN.match(str(refusal))
        if not (found and _is_valid_here(document, re.findall(r"[^.[\]]+", found["place"]))):
            return refusal
        return SpecError(f"{found[0]}, since {self} is older than this client; upgrade it")


def _is_valid_here(document: Any, place: list[str]) -> bool:
    """Only the op or source around `place` is tried: the rest may need the server's plugins."""
    family: type[Spec] = PipelineSpec
    part, key = {**document, **_BARE_PIPELINE}, place[0]
    with contextlib.suppress(LookupError, TypeError, ValueError):  # A short form ends the descent.
        for step, inner in pairwise(place):
            document = document[int(step) if isinstance(document, list) else step]
            for each in (Op, Source):
                if isinstance(document, dict) and each._key in document:
                    family, part, key = each, document, inner
    try:
        spec = family._parse(part)
    except SpecError:
        return False
    if not isinstance(spec, NamedSpec) or is_built_in(type(spec)):
        return True
    return key in built_in_base(type(spec)).model_fields.keys() - spec._feedline_taken
