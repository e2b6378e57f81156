"""Find a record's images, read and check them, and name each by its digest.

Readers give images as paths or data URLs. `load_images` replaces those with names, and puts the
bytes in `TraceRecord.image_files`. A remote address stays as it is, and is never fetched.
"""

import base64
import binascii
import hashlib
import io
import re
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from annotate.errors import InvalidError
from annotate.formats import limits
from annotate.formats.records import Json, TraceRecord

# Reads the file at a path in a record, but no more than one byte past the limit for an image.
ReadImage = Callable[[str], bytes]

# What both browsers and model servers take. SVG can hold scripts.
CONTENT_TYPES = {"png": "image/png", "jpg": "image/jpeg", "gif": "image/gif", "webp": "image/webp"}
_SUFFIXES = {"PNG": "png", "JPEG": "jpg", "MPO": "jpg", "GIF": "gif", "WEBP": "webp"}
DATA_URL = re.compile(r"data:[\w.+/\\-]{0,60}(?:;[\w=.-]{1,40}){0,3};base64,[\w+/\\=-]*+")

_FIELD = re.compile(
    r"(?:decoded_|input_|problem_|question_)?(?:image|img|figure|picture|screenshot)s?"
    r"(?:_?(?:path|file|url|name)s?)?(?:_?\d{1,2})?"
)
IMAGE_PATH = re.compile(r".*\.(?:png|jpe?g|gif|webp|bmp|tiff?|svg)", re.IGNORECASE)
_REMOTE = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# How PNG, JPEG, GIF and WebP start in base64.
_BASE64_STARTS = ("iVBORw0K", "/9j/", "_9j_", "R0lGOD", "UklGR")
_STEP_FIELD = "step_images"

NOT_FETCHED = (
    "An image at a remote address was not fetched, so annotators and judges cannot see it. "
    "Download it, and give its path."
)
LEFT_OUT = "The record's images were left out."
PLACEHOLDER_WITHOUT_IMAGE = "A message marks the place of an image, but the record has no `images`."
_OR_WITHOUT = "or import the text alone with --without-images"


def is_remote(image: str) -> bool:
    return bool(_REMOTE.match(image))


def content_type_of(name: str) -> str:
    return CONTENT_TYPES[name.rpartition(".")[2]]


def data_url(content_type: str, content: bytes) -> str:
    return f"data:{content_type};base64,{base64.b64encode(content).decode()}"


def bare_base64_url(text: str) -> str | None:
    """Return a data URL if the text is an image in base64 with no header."""
    is_data = text.startswith(_BASE64_STARTS) and "." not in text
    return f"data:;base64,{text}" if is_data else None


def as_data_url(content_of: Callable[[str], bytes], image: str) -> str:
    """A remote address is returned as it is."""
    return image if is_remote(image) else data_url(content_type_of(image), content_of(image))


def take_images(fields: Json, mapping: Mapping[str, str]) -> tuple[list[str], list[list[str]]]:
    """Remove the fields that hold images. Return the problem's images, and each step's."""
    names = ("images",) if "images" in mapping else _image_fields(tuple(fields))
    if not names and _STEP_FIELD not in fields:
        return [], []
    found: dict[str, list[str]] = {}
    for name in names:
        images = _listed(fields.get(name))
        is_ours = name == "images" and (name in mapping or not _is_a_word(fields.get(name)))
        if images is not None and (is_ours or (images and all(map(_is_image, images)))):
            found[name] = images
        elif "images" in mapping and name in fields:
            raise InvalidError("`images` must hold paths or data URLs.")
    # Data sets on the Hub give an image both as a path and as bytes.
    embedded = {name: each for name, each in found.items() if any(map(_is_data_url, each))}
    taken = embedded or found
    for name in taken:
        fields.pop(name, None)
    by_step = fields.get(_STEP_FIELD)
    listed = [_listed(each) for each in by_step] if isinstance(by_step, list) else [None]
    if _STEP_FIELD in fields and (by_step is None or None not in listed):
        del fields[_STEP_FIELD]
    of_steps = [] if None in listed else [each or [] for each in listed]
    return [image for each in taken.values() for image in each], of_steps


@lru_cache(maxsize=16)
def _image_fields(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(_FIELD.fullmatch, names))


def _listed(value: Any) -> list[str] | None:
    """Return None if the value is no list of images. `datasets` writes {"bytes", "path"}."""
    images = []
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict) and not entry.keys().isdisjoint(("bytes", "path", "url", "src")):
            entry = next(filter(None, map(entry.get, ("bytes", "path", "url", "src"))), None)
        if isinstance(entry, str):
            images += [bare_base64_url(text) or text] if (text := entry.strip()) else []
        elif entry is not None:
            return None
    return images


def _is_a_word(value: Any) -> bool:
    """A table's `images` may only say whether there are any, as “none” or “N/A” does."""
    return isinstance(value, str) and bool(re.fullmatch(r"[\w /-]{1,20}", value))


def _is_data_url(image: str) -> bool:
    return image[:5].lower() == "data:"


def _is_image(text: str) -> bool:
    """A field called `image` may also name a container, as in SWE-bench."""
    return _is_data_url(text) or is_remote(text) or bool(IMAGE_PATH.fullmatch(text))


def add_images(traces: list[TraceRecord], of_problem: list[str], of_steps: list[list[str]]) -> None:
    for trace in traces if of_problem else ():
        trace.images = (*trace.images, *(each for each in of_problem if each not in trace.images))
        trace.warnings = [each for each in trace.warnings if each != PLACEHOLDER_WITHOUT_IMAGE]
    for trace in traces if any(of_steps) else ():
        if len(of_steps) != len(steps := trace.steps or []):
            raise InvalidError(
                f"`{_STEP_FIELD}` has {len(of_steps)} entries for {len(steps)} steps."
            )
        for step, images in zip(steps, of_steps, strict=True):
            step.images += tuple(images)


def drop_images(trace: TraceRecord) -> None:
    trace.warnings += [LEFT_OUT] if trace.all_images else []
    trace.map_images(lambda _: None)


def load_images(trace: TraceRecord, read: ReadImage) -> None:
    """Raise InvalidError if one is missing or unusable: a trace cannot be judged without it."""
    if len(trace.all_images) > limits.MAX_IMAGES:
        raise InvalidError(f"The trace has more than {limits.MAX_IMAGES:,} images.")
    names: dict[str, str] = {}
    total = 0

    def load(image: str) -> str:
        nonlocal total
        if is_remote(image):
            trace.warnings += [] if NOT_FETCHED in trace.warnings else [NOT_FETCHED]
            return image
        if image not in names:
            content = _decoded(image) if _is_data_url(image) else read(image)
            names[image] = _name_of(content, "An image" if _is_data_url(image) else _named(image))
            trace.image_files[names[image]] = content
        # An export repeats an image wherever it is used, and must import again.
        total += len(trace.image_files[names[image]])
        if total > limits.MAX_IMAGE_BYTES_IN_TRACE:
            most = limits.MAX_IMAGE_BYTES_IN_TRACE // limits.MB
            raise InvalidError(
                f"The trace's images take more than {most} MB. Make them smaller, {_OR_WITHOUT}."
            )
        return names[image]

    trace.map_images(load)


def _decoded(url: str) -> bytes:
    head, _, data = url.partition(",")
    data = "".join(data.split()).rstrip("=")
    try:
        if not head.lower().endswith(";base64"):
            raise ValueError
        return base64.b64decode(data + "=" * (-len(data) % 4), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise InvalidError(
            f"An image's data URL is not valid base64. Mend it, {_OR_WITHOUT}."
        ) from None


def _name_of(content: bytes, what: str) -> str:
    # Only an import with images pays for loading Pillow.
    from PIL import Image

    if len(content) > limits.MAX_IMAGE_BYTES:
        most = limits.MAX_IMAGE_BYTES // limits.MB
        raise InvalidError(f"{what} is larger than {most} MB. Make it smaller, {_OR_WITHOUT}.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP")) as image,
        ):
            if image.width * image.height > limits.MAX_PIXELS:
                raise Image.DecompressionBombError
            suffix = _SUFFIXES[str(image.format)]
            image.draft(None, (1, 1))  # a JPEG is checked as well at an eighth of its size
            image.load()
    except Image.DecompressionBombError:
        raise InvalidError(
            f"{what} has more than {limits.MAX_PIXELS:,} pixels. Make it smaller, {_OR_WITHOUT}."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise InvalidError(
            f"{what} is damaged, or is not PNG, JPEG, GIF or WebP. Convert it, {_OR_WITHOUT}."
        ) from None
    return f"{hashlib.sha256(content).hexdigest()}.{suffix}"


def in_folder(beside: str | None, root: str | None) -> ReadImage:
    """Look beside the data file, and then from the top of the imported folder."""

    def read(path: str) -> bytes:
        if beside is None:
            raise InvalidError(
                f"{_named(path)} did not come with the file. Put both in one zip, {_OR_WITHOUT}."
            )
        top = Path(root or beside).resolve()
        try:
            places = [Path(start, with_slashes(path)).resolve() for start in (beside, top)]
            if not (inside := [each for each in places if each.is_relative_to(top)]):
                raise outside(path)
            for place in inside:
                if place.is_file():
                    with place.open("rb") as file:
                        return file.read(limits.MAX_IMAGE_BYTES + 1)
        except (OSError, ValueError, RuntimeError):
            raise InvalidError(f"{_named(path)} cannot be read.") from None
        raise missing(path)

    return read


def with_slashes(path: str) -> str:
    """The file may have been written on Windows."""
    return path.removeprefix("file://").replace("\\", "/")


def outside(path: str) -> InvalidError:
    return InvalidError(
        f"{_named(path)} is outside the imported folder. "
        f"Import a folder that holds both, {_OR_WITHOUT}."
    )


def missing(path: str) -> InvalidError:
    return InvalidError(f"{_named(path)} is missing. Put it beside the file, {_OR_WITHOUT}.")


def _named(path: str) -> str:
    return f"The image “{path[:200]}”"
