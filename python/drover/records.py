"""Writes data that is in memory as JSON Lines, which the program reads."""

import base64
import hashlib
import io
import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from drover.errors import Error

Data = Iterable[Any]  # A list of dicts, a datasets.Dataset or a DataFrame.


def rows_of(data: Any, name: str) -> Iterable[Any]:
    if hasattr(data, "to_dicts"):  # Polars.
        return list(data.to_dicts())
    if hasattr(data, "itertuples"):  # pandas.
        return list(data.to_dict("records"))
    if isinstance(data, Mapping | str) or not isinstance(data, Iterable):
        split = " Of a DatasetDict, give one split." if isinstance(data, Mapping) else ""
        raise Error(f"`{name}` is a {type(data).__name__}. Give a list of dicts, a Dataset or a DataFrame.{split}")
    rows: Iterable[Any] = data
    return rows


def as_png(image: Any) -> bytes:
    """Of a Pillow image. Its EXIF orientation stays with it."""
    file = io.BytesIO()
    kept = image if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else image.convert("RGB")
    kept.save(file, "PNG", compress_level=1, exif=image.getexif())
    return file.getvalue()


def as_json(value: Any) -> Any:
    """Tables hold arrays, dates, images, and NaN or NA for a value that is missing."""
    if type(value).__module__.startswith("PIL."):
        value = as_png(value)
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value


def lines_of(data: Data, name: str) -> Iterator[bytes]:
    for index, row in enumerate(rows_of(data, name)):
        if not isinstance(row, Mapping):
            raise Error(f"`{name}[{index}]` is a {type(row).__name__}. Make each record a dict of its fields.")
        try:
            yield json.dumps(as_json(row), ensure_ascii=False, allow_nan=False).encode() + b"\n"
        except (TypeError, ValueError) as error:
            raise Error(f"`{name}[{index}]` cannot be written as JSON ({error}). Convert or drop the field.") from None


def cached_file(data: Data, name: str) -> Path:
    """The file stays, under a name that its content gives, so that the run can be resumed and evaluated later."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "drover/records")
    folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        unfinished = Path(scratch, "records")
        with unfinished.open("wb") as file:
            for line in lines_of(data, name):
                digest.update(line)
                file.write(line)
            if file.tell() == 0:
                raise Error(f"`{name}` holds no records. Give some, or leave it out.")
        path = folder / f"{name}-{digest.hexdigest()[:16]}.jsonl"
        return path if path.exists() else unfinished.replace(path)
