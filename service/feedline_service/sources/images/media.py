"""What sets a folder of videos apart from a folder of images."""

from typing import NamedTuple

from feedline._specs.sources.files import MediaFolder, VideoFolder
from feedline_service.sources.images.image_files import IMAGE_EXTENSIONS

VIDEO_EXTENSIONS = (
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".m2ts", ".mts",
    ".flv", ".wmv", ".ogv", ".3gp",
)  # fmt: skip


class Medium(NamedTuple):
    name: str
    """Of the field, and of one file in messages."""
    extensions: tuple[str, ...]


_MEDIA = {
    "image_folder": Medium("image", IMAGE_EXTENSIONS),
    "video_folder": Medium("video", VIDEO_EXTENSIONS),
}


def medium_of(source: MediaFolder) -> Medium:
    return _MEDIA["video_folder" if isinstance(source, VideoFolder) else "image_folder"]


def better_source(names: list[str]) -> str:
    """Advice for a folder in which a source found only files that it does not take."""
    for source, medium in _MEDIA.items():
        if any(name.lower().endswith(medium.extensions) for name in names):
            return f"; it holds {medium.name}s, so use {source}"
    return ""
