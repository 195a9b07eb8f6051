"""Sources that read users' files where they lie."""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from feedline._specs.source import Source
from feedline._specs.values import MAX_COUNT, DataPath

_Label = Annotated[int, Field(ge=-MAX_COUNT, le=MAX_COUNT)]


class ImageFolder(Source, name="image_folder"):
    """A folder of class folders (`image`, `label`), or a flat folder of images (`image`).

    Labels are int64 and count the class folders in sorted order, as torchvision's do.
    `class_indexing` maps folder names to labels instead, and leaves out the other folders.
    """

    # YAML reads a class folder named 7 as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: DataPath
    class_indexing: Annotated[dict[str, _Label] | None, AfterValidator(lambda v: v or None)] = None
