"""Leaves long videos and recordings where they are, if a chain does nothing but decode them."""

from collections.abc import Sequence

from feedline_service.fields.field import Fields
from feedline_service.storage.site import Site
from feedline_service.transforms.kernels.flow import Choice, Copy
from feedline_service.transforms.steps import DecodeFile, Drop, Rename, Step


def leaving_long_files(site: Site, fields: Fields, steps: Sequence[Step]) -> Site:
    unread = [name for name in fields if _takers(name, steps) - {Drop} == {DecodeFile}]
    return site.leaving_long(unread) if unread else site


def _takers(name: str, steps: Sequence[Step]) -> set[type[Step] | None]:
    """Those that may be the first to get a field's value. None stands for any other."""
    for place, step in enumerate(steps):
        rest = steps[place + 1 :]
        match step:
            case _ if name not in step.touches | step.needs:
                continue
            case DecodeFile(field) if field == name:
                return {DecodeFile}
            case Drop():
                return {Drop}
            case Rename(former_names):
                ways = [(new, rest) for new, old in former_names.items() if old == name]
            case Copy(field, copies) if field == name:
                ways = [(copy, rest) for copy in copies]
            case Choice(branches):
                ways = [(name, [*branch, *rest]) for branch in branches]
            case _:
                break
        return {taker for way in ways for taker in _takers(*way)}
    return {None}
