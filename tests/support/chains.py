"""Runs a chain on one sample in this process, as a worker and a client would between them."""

from feedline_service.core.limits import Limits
from feedline_service.core.rng import Rng
from feedline_service.execution.lone_sample import finished
from feedline_service.fields.values import field_of
from feedline_service.media.images.masks import Masks
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site
from feedline_service.transforms.planner import make_plan
from feedline_service.transforms.steps import run_steps
from feedline_service.transforms.vocabularies import VocabularyMaker


def run_sample(chain, sample, fields, seed=0, planner=make_plan):
    """The result, and the fields that the plan declares for it."""
    tables = VocabularyMaker(Site(Roots.of(["."]), Limits()))
    plan, sample = planner(chain, fields, Limits(), tables), dict(sample)
    run_steps(plan.steps, sample, Rng(seed, 0, 0, 0))
    values = {name: finished(sample, plan, name) for name in plan.fields}
    return {n: v.dense() if isinstance(v, Masks) else v for n, v in values.items()}, plan.fields


def run_chain(chain, image, seed=0, planner=make_plan):
    return run_sample(chain, {"image": image}, {"image": field_of(image)}, seed, planner)[0][
        "image"
    ]
