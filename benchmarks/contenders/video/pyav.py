"""PyAV in a DataLoader. It seeks by the header's rate, and converts only the pixels it keeps."""

from collections.abc import Iterator

import av
import numpy as np

from contenders.recipe import Setups
from contenders.video import loading
from contenders.video.recipe import Recipe


def count_in(container: av.container.InputContainer) -> int:
    stream = container.streams.best("video")
    return stream.frames or round(container.duration / av.time_base * stream.average_rate)


def decoded(recipe: Recipe, threads: int, file: str) -> Iterator[av.VideoFrame]:
    with av.open(file, metadata_errors="ignore") as container:
        stream, wanted = container.streams.best("video"), recipe.frames_among(count_in(container))
        stream.thread_count, stream.thread_type = threads, "AUTO"
        first, ticks = stream.start_time or 0, 1 / (stream.average_rate * stream.time_base)
        container.seek(first + round(wanted[0] * ticks), stream=stream)
        number = None
        for frame in container.decode(stream):
            # Only the first is placed by its time, since packed B-frames have theirs out of order.
            number = round((frame.pts - first) / ticks) if number is None else number + 1
            if number >= wanted[0]:
                yield frame
                del wanted[0]
                if not wanted:
                    return
        yield frame  # The header counted too many.


def crop_to_rgb(recipe: Recipe, frame: av.VideoFrame) -> av.filter.Graph:
    """Having FFmpeg resize as well is slower, since it then leaves its quickest conversion."""
    top, left, height, width = recipe.window_in(frame.height, frame.width)
    source = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add("buffer", source),
        # A window on even pixels converts faster. Only the one that is checked must be exact.
        graph.add("crop", f"{width}:{height}:{left}:{top}:exact={int(not recipe.is_random)}"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def read(recipe: Recipe, threads: int, file: str) -> loading.Frames:
    graph, frames = None, []
    for frame in decoded(recipe, threads, file):
        graph = graph or crop_to_rgb(recipe, frame)
        graph.push(frame)
        frames.append(np.rot90(graph.pull().to_ndarray(), frame.rotation // 90))
    return frames


def setups(recipe: Recipe) -> Setups:
    return loading.layouts(recipe, read)
