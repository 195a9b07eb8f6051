"""Videos that the tests encode, and what PyAV gives when it plainly decodes all of one."""

from fractions import Fraction

import av
import numpy as np

from support.data import write

TICK = Fraction(1, 1000)
# With its macroblock tree, x264 does not always give the same bytes for the same frames.
X264 = {"x264-params": "keyint=12:bframes=2:b-adapt=0:scenecut=0:mbtree=0"}


def scenes(frames, size, seed=0):
    """Waves that drift, so that frames refer to each other and no two are alike."""
    rows, columns = np.mgrid[: size[0], : size[1]]
    for n in range(frames):
        phases = [columns / 5 + n / 3 + seed, rows / 4 - n / 5, (rows + columns) / 7 + n / 7]
        yield (128 + 100 * np.sin(np.stack(phases, axis=-1))).astype(np.uint8)


def write_video(
    path,
    frames=30,
    size=(48, 64),
    *,
    codec="libx264",
    options=None,
    rate=10,
    ticks=None,
    pixels="yuv420p",
    seed=0,
    muxing=None,
    prepare=lambda stream: None,
):
    """`ticks` are the frames' times in milliseconds. Those below zero make an edit list."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing) as container:
        options = options or (X264 if codec == "libx264" else {})
        stream = container.add_stream(codec, rate, options)
        (stream.height, stream.width), stream.pix_fmt = size, pixels
        stream.codec_context.thread_count = 1
        if ticks is not None:
            stream.codec_context.time_base = TICK
        prepare(stream)
        for n, scene in enumerate(scenes(frames if ticks is None else len(ticks), size, seed)):
            frame = av.VideoFrame.from_ndarray(scene)
            frame.pts, frame.time_base = (
                (n, 1 / Fraction(rate)) if ticks is None else (ticks[n], TICK)
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def plain_frames(path):
    with av.open(str(path), metadata_errors="ignore") as container:
        yield from container.decode(container.streams.best("video"))


def decoded(path):
    """uint8 [N, H, W, 3], upright."""
    return np.stack(
        [
            np.rot90(frame.to_ndarray(format="rgb24", threads=1), frame.rotation // 90)
            for frame in plain_frames(path)
        ]
    )


def write_doc_files(folder):
    first = write_video(folder / "kinetics/train/juggling/0.mp4", 80, (32, 48), rate=20)
    for number in range(1, 8):
        name = "juggling" if number < 4 else "waving"
        write(folder / f"kinetics/train/{name}/{number}.mp4", first.read_bytes())


def remux(sources, path, change=lambda number, packet: packet, muxing=None):
    """The packets of these files in a row. `change` may alter one, or give None to drop it."""
    with av.open(str(path), "w", options=muxing) as target:
        stream, number, shift = None, 0, 0
        for source in sources:
            with av.open(str(source)) as container:
                video = container.streams.video[0]
                stream = stream or target.add_stream_from_template(video)
                for packet in container.demux(video):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream, number = stream, number + 1
                        target.mux(change(number - 1, packet) or [])
                shift += video.duration or 0
    return path
