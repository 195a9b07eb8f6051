"""A grid of captioned thumbnails."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

from feedline._wire.tensors import Array

_TILE, _GAP, _CAPTION, _COLUMNS = 160, 10, 22, 8
_PAPER, _INK = "#16181d", "#e6e8ee"


def contact_sheet(images: Sequence[Array], captions: Sequence[str]) -> Image.Image:
    """The images are RGB, HWC and uint8."""
    columns = min(len(images), _COLUMNS)
    cell_width, cell_height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    size = (columns * cell_width + _GAP, math.ceil(len(images) / columns) * cell_height + _GAP)
    sheet, font = Image.new("RGB", size, _PAPER), ImageFont.load_default(13)
    for place, (pixels, caption) in enumerate(zip(images, captions, strict=True)):
        tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), _PAPER)
        tile.paste(ImageOps.pad(Image.fromarray(pixels), (_TILE, _TILE), color=_PAPER))
        ImageDraw.Draw(tile).text((0, _TILE + 4), caption, _INK, font)
        row, column = divmod(place, columns)
        sheet.paste(tile, (_GAP + column * cell_width, _GAP + row * cell_height))
    return sheet
