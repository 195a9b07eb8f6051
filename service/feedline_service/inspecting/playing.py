"""A batch's clips as one animated picture, in which each plays at its own pace."""

import io
import math

from PIL import Image

from feedline._errors import NotFoundError
from feedline_service.inspecting.contact_sheet import Layout, captioned, clips_in, width_of
from feedline_service.inspecting.previews import TILE_SIDE, BatchView
from feedline_service.inspecting.strips import SHRINKING

_SIDE, _ACROSS = TILE_SIDE // SHRINKING, 8
_SHORTEST_SECONDS = 0.02  # Browsers slow down whatever is faster.
_MOST_MOMENTS, _MOST_PIXELS = 64, 1 << 26


def playing_sheet(batch: BatchView) -> bytes:
    """A WebP file."""
    if not (clips := clips_in(batch)):
        raise NotFoundError("these rows have no clips to play; ask for a .png instead")
    tiles = [captioned(sample, field, (_SIDE, _SIDE)) for sample, field, _ in clips]
    paces = {clip.pace for *_, clip in clips}
    note = f", each {paces.pop()}" if len(paces) == 1 else ", not all at their real pace"
    layout = Layout(batch, tiles, width_of(_ACROSS, _SIDE), note)
    reels = [(list(clip.frames_in(field.image())), clip.seconds) for _, field, clip in clips]

    longest = max(len(frames) * seconds for frames, seconds in reels)
    shortest = max(min(seconds for _, seconds in reels), _SHORTEST_SECONDS)
    most = min(_MOST_MOMENTS, _MOST_PIXELS // math.prod(layout.sheet.size))
    count = max(min(round(longest / shortest), most), 1)
    tick, moments = max(longest / count, _SHORTEST_SECONDS), list[Image.Image]()
    for moment in range(count):
        moments.append(sheet := layout.sheet.copy())
        for (frames, seconds), (left, top) in zip(reels, layout.corners, strict=True):
            frame = frames[int((moment + 0.5) * tick / seconds) % len(frames)]
            sheet.paste(
                frame, (left + (_SIDE - frame.width) // 2, top + (_SIDE - frame.height) // 2)
            )
    return as_webp(*moments, duration=round(1000 * tick))


def as_webp(first: Image.Image, *later: Image.Image, duration: int = 0) -> bytes:
    file = io.BytesIO()
    first.save(file, "WEBP", save_all=True, append_images=later, duration=duration, quality=90)
    return file.getvalue()
