"""Feedline: a trainer that reads from a server, through shared memory or over TCP."""

from functools import partial

from contenders.audio.recipe import (
    BANDS,
    MASKS,
    MAX_SECONDS,
    MOST_BANDS,
    MOST_FRAMES,
    RATE,
    Features,
    Recipe,
)
from contenders.feedline import NAME, PATIENT, loader_of
from contenders.recipe import Batches, Setups
from feedline import Client, Pipeline, ops, sources
from harness import server


def pipeline(recipe: Recipe) -> Pipeline:
    features = Pipeline(sources.AudioManifest(recipe.manifest)).map(
        ops.DecodeAudio(RATE), ops.LogMel(preset="whisper", bands=BANDS)
    )
    if not recipe.is_random:
        return features.batch(1, collate="pad")
    masks = {"frequency_masks": MASKS, "frequency_width": MOST_BANDS}
    masks |= {"time_masks": MASKS, "time_width": MOST_FRAMES}
    return (
        features.map(ops.SpecAugment(**masks, time_share=1, fill=0))
        .shuffle()
        .batch(max_seconds=MAX_SECONDS, collate="pad", group_by="length")
    )


def batches(recipe: Recipe) -> Batches:
    with server(recipe.folder, *PATIENT) as url:
        Client(url).put(NAME, pipeline(recipe))
        with loader_of(Client(url), shared=recipe.transport == "shared") as loader:
            for batch in loader.forever():
                yield Features(batch["audio"], int(batch.shapes["audio"][:, 1].sum()))


def setups(recipe: Recipe) -> Setups:
    return {"": partial(batches, recipe)}
