"""Runs a chain on one sample in this process, as a worker and a client would between them."""

from feedline._wire.finishing import finish_values
from feedline_service.chain import run_steps
from feedline_service.limits import Limits
from feedline_service.planner import make_plan
from feedline_service.rng import Rng
from feedline_service.values import field_of


def run_chain(chain, image, seed=0, planner=make_plan):
    plan = planner(chain, {"image": field_of(image)}, Limits(), None)
    sample = {"image": image}
    run_steps(plan.steps, sample, Rng(seed, 0, 0, 0))
    return finish_values(sample["image"], plan.finish.get("image", ()))
