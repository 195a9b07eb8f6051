"""A batch as one picture: captioned thumbnails, strips or plots, or rows of text and tokens."""

import io
import textwrap
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw

from feedline_service.inspecting.pictures import font
from feedline_service.inspecting.previews import TILE_SIDE, BatchView, SampleView
from feedline_service.inspecting.sounds import SoundView
from feedline_service.inspecting.strips import ClipView
from feedline_service.inspecting.views import FieldView

_GAP, _LINE, _SEAM = 12, 18, 2
_CARD_WIDTH, _CARD_LINES = 700, 8
_LEAST_STRIP_WIDTH = 2 * TILE_SIDE + _GAP  # Room for what is written beneath it.
_PAPER, _MAT, _INK, _FAINT, _BAD = "#14161b", "#1e2129", "#e6e8ee", "#8d93a3", "#ff8593"
_CHIPS = ("#2b3a5c", "#24493f", "#533a2a", "#47305a")


def contact_sheet(batch: BatchView, tiles_across: int = 8) -> bytes:
    """A PNG file."""
    draw_sheet(batch, tiles_across).save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def draw_sheet(batch: BatchView, tiles_across: int) -> Image.Image:
    width = width_of(tiles_across)
    tiles = [
        _tile(sample, field, width)
        for sample in batch.samples
        for field in sample.fields
        if field.picture or field.problem
    ]
    return Layout(batch, tiles or [*map(_card, batch.samples)], width).sheet


def clips_in(batch: BatchView) -> list[tuple[SampleView, FieldView, ClipView]]:
    return [(s, field, field.clip) for s in batch.samples for field in s.fields if field.clip]


def sounds_in(batch: BatchView) -> list[tuple[SampleView, FieldView, SoundView]]:
    """Those that can be played."""
    fields = ((sample, field) for sample in batch.samples for field in sample.fields)
    return [(s, field, field.sound) for s, field in fields if field.sound and field.sound.wav]


class Layout:
    """Tiles under the batch's heading, in lines of at most `width` pixels."""

    def __init__(
        self, batch: BatchView, tiles: Sequence[Image.Image], width: int, note: str = ""
    ) -> None:
        self.corners: list[tuple[int, int]] = []
        heading = _heading(batch) + note
        left, top = _GAP, _LINE + 2 * _GAP
        right, bottom = 2 * _GAP + int(font(13).getlength(heading)) if note else 0, top
        for tile in tiles:
            if left > _GAP and left + tile.width > _GAP + width:
                left, top = _GAP, bottom
            self.corners.append((left, top))
            left += tile.width + _GAP
            right, bottom = max(right, left), max(bottom, top + tile.height + _GAP)
        self.sheet = Image.new("RGB", (right, bottom), _PAPER)
        _write(self.sheet, (_GAP, _GAP), heading, _INK)
        for tile, corner in zip(tiles, self.corners, strict=True):
            self.sheet.paste(tile, corner)


def width_of(tiles_across: int, side: int = TILE_SIDE) -> int:
    return tiles_across * (side + _GAP) - _GAP


def _heading(batch: BatchView) -> str:
    rows = f"rows {batch.samples[0].row} to {batch.samples[-1].row} of {batch.rows}"
    skipped = f", {len(batch.skipped)} skipped" if batch.skipped else ""
    return f"Epoch {batch.epoch}, step {batch.step}: {rows}{skipped}"


def _origin(sample: SampleView) -> str:
    return "filler" if sample.position is None else f"#{sample.id} {sample.name.rpartition('/')[2]}"


def captioned(
    sample: SampleView, field: FieldView, size: tuple[int, int], note: str = "", mat: str = _MAT
) -> Image.Image:
    """A tile with room for a picture of this width and height."""
    tile = Image.new("RGB", (size[0], size[1] + 2 * _LINE + 4), _PAPER)
    tile.paste(mat, (0, 0, *size))
    caption = sample.caption
    if sum(bool(each.picture) for each in sample.fields) > 1:
        caption = f"{field.name}: {caption}"
    _write(tile, (0, size[1] + 4), caption, _INK)
    _write(tile, (0, size[1] + 4 + _LINE), _origin(sample), _FAINT, 11)
    if note:  # At the right, where the caption leaves room.
        taken = min(font(13).getlength(caption) + _GAP, size[0] / 3)
        left = int(max(taken, size[0] - font(11).getlength(note) - 1))
        tile.paste(_PAPER, (left - _GAP // 2, size[1], size[0], size[1] + 4 + _LINE))
        _write(tile, (left, size[1] + 6), note, _FAINT, 11)
    return tile


def _tile(sample: SampleView, field: FieldView, most_width: int) -> Image.Image:
    if field.clip:
        return _strip(sample, field, field.clip, most_width)
    if field.sound:
        return _plot(sample, field, field.sound)
    if field.problem:
        tile = captioned(sample, field, (_LEAST_STRIP_WIDTH, TILE_SIDE // 2), field.text)
        for number, line in enumerate(textwrap.wrap(field.problem, 60)[:5]):
            _write(tile, (_GAP, _GAP + number * _LINE), line, _BAD)
        return tile
    tile, picture = captioned(sample, field, (TILE_SIDE, TILE_SIDE)), field.image()
    tile.paste(picture, ((TILE_SIDE - picture.width) // 2, (TILE_SIDE - picture.height) // 2))
    return tile


def _plot(sample: SampleView, field: FieldView, sound: SoundView) -> Image.Image:
    picture = field.image()
    plain = captioned(sample, field, picture.size)
    plain.paste(picture)
    tile = Image.new("RGB", (plain.width, plain.height + _LINE), _PAPER)
    tile.paste(plain)
    # A transcript leaves no room beside it.
    facts = field.text + f"; {sound.undrawn}" * bool(sound.undrawn)
    _write(tile, (0, plain.height - 3), facts, _FAINT, 11)
    return tile


def _strip(sample: SampleView, field: FieldView, clip: ClipView, most_width: int) -> Image.Image:
    frames = list(clip.frames_in(field.image()))
    for frame in frames:
        frame.thumbnail(((most_width + _SEAM) // clip.columns - _SEAM, frame.height))
    across, down = (side + _SEAM for side in frames[0].size)
    size = max(clip.columns * across - _SEAM, _LEAST_STRIP_WIDTH), clip.rows * down - _SEAM
    note = f"{field.text}; {clip.columns} frames shown" if clip.is_undecoded else clip.summary
    tile = captioned(sample, field, size, note, _PAPER)
    for place, frame in enumerate(frames):
        tile.paste(frame, (place % clip.columns * across, place // clip.columns * down))
    return tile


def _card(sample: SampleView) -> Image.Image:
    card = Image.new("RGB", (_CARD_WIDTH, (_LINE + 2) * (_CARD_LINES + 1) + _GAP), _MAT)
    _write(card, (_GAP, 6), _origin(sample), _FAINT, 11)
    pen, line = ImageDraw.Draw(card), 0
    for field in sample.fields:
        left, line = float(_GAP), line + 1
        for text, colour, chip in _pieces(field):
            width = font(13).getlength(text) + 4 * bool(chip)
            if left + width > _CARD_WIDTH - _GAP:
                left, line = _GAP, line + 1
            if line > _CARD_LINES:
                return card
            top = 6 + line * (_LINE + 2)
            pen.rounded_rectangle((left, top, left + width, top + _LINE - 1), 3, chip or _MAT)
            pen.text((left + 2 * bool(chip), top), text, colour, font(13))
            left += width + 2
    return card.crop((0, 0, _CARD_WIDTH, (_LINE + 2) * (line + 1) + _GAP))


def _pieces(field: FieldView) -> Iterator[tuple[str, str, str | None]]:
    """Each has its text, its colour, and the colour behind it."""
    yield f"{field.name}  ", _FAINT, None
    for number, token in enumerate(each for each in field.tokens or () if not each.is_partial):
        text = (token.text or ("" if token.id is None else str(token.id))).replace("\n", "\\n")[:60]
        yield text, _INK, _CHIPS[number % len(_CHIPS)]
    for line in () if field.tokens else textwrap.wrap(field.text, 80):
        yield line, _INK, None


def _write(
    image: Image.Image, corner: tuple[int, int], text: str, ink: str, size: int = 13
) -> None:
    """One line, cut to fit."""
    text = " ".join(text.split())[:120]
    while font(size).getlength(text) > image.width - corner[0]:
        text = text[:-2] + "…"
    ImageDraw.Draw(image).text(corner, text, ink, font(size))
