"""Runs a chain on one sample in this process, as a worker and a client would between them."""

from feedline_service.chain import run_steps
from feedline_service.eager import finished
from feedline_service.imaging.masks import Masks
from feedline_service.limits import Limits
from feedline_service.planner import make_plan
from feedline_service.rng import Rng
from feedline_service.roots import Roots
from feedline_service.sources.reader import Site
from feedline_service.tables import TableMaker
from feedline_service.values import field_of


def run_sample(chain, sample, fields, seed=0, planner=make_plan):
    """The result, and the fields that the plan declares for it."""
    tables = TableMaker(Site(Roots.of(["."]), Limits()))
    plan, sample = planner(chain, fields, Limits(), tables), dict(sample)
    run_steps(plan.steps, sample, Rng(seed, 0, 0, 0))
    values = {name: finished(sample, plan, name) for name in plan.fields}
    return {n: v.dense() if isinstance(v, Masks) else v for n, v in values.items()}, plan.fields


def run_chain(chain, image, seed=0, planner=make_plan):
    return run_sample(chain, {"image": image}, {"image": field_of(image)}, seed, planner)[0][
        "image"
    ]
