"""What sets folders of images, of videos and of recordings apart."""

from typing import NamedTuple

from feedline._specs.sources.files import AudioFolder, ImageFolder, MediaFolder, VideoFolder
from feedline_service.sources.images.image_files import IMAGE_EXTENSIONS

VIDEO_EXTENSIONS = (
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".m2ts", ".mts",
    ".flv", ".wmv", ".ogv", ".3gp",
)  # fmt: skip
AUDIO_EXTENSIONS = (
    ".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".nist", ".m4a", ".aac",
    ".aif", ".aiff", ".aifc", ".au", ".caf", ".w64", ".rf64", ".mka", ".wma", ".amr",
)  # fmt: skip


class Medium(NamedTuple):
    field: str
    noun: str
    """For one file, in messages."""
    extensions: tuple[str, ...]


_MEDIA: dict[type[MediaFolder], Medium] = {
    ImageFolder: Medium("image", "image", IMAGE_EXTENSIONS),
    VideoFolder: Medium("video", "video", VIDEO_EXTENSIONS),
    AudioFolder: Medium("audio", "recording", AUDIO_EXTENSIONS),
}


def medium_of(source: MediaFolder) -> Medium:
    return next(medium for kind, medium in _MEDIA.items() if isinstance(source, kind))


def better_source(names: list[str]) -> str:
    """Advice for a folder in which a source found only files that it does not take."""
    for source, medium in _MEDIA.items():
        if any(name.lower().endswith(medium.extensions) for name in names):
            return f"; it holds {medium.noun}s, so use {source._name}"
    return ""
