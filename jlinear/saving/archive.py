"""A model file is a zip archive of one JSON document and the arrays that it refers to, in NumPy's format."""

import io
import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..estimators.base import Estimator
from .plain import Newer, Reader, Writer

# It rises when an older jlinear could misread a file. An estimator's attributes have a number of their own.
VERSION = 1
_FORMAT = "jlinear model"
_DOCUMENT = "model.json"
_ZIP = b"PK\x03\x04"
_PICKLE = b"\x80"

FilePath = str | os.PathLike[str]
Saved = Estimator | dict[str, Estimator]


def save(estimator: Saved, path: FilePath) -> None:
    """Write a fitted estimator, or a dictionary of them, as a file of plain data.

    What only code can describe is refused: your own model or kernel, and a formula that calls your functions.

    Examples:
        >>> import tempfile
        >>> fitted = jl.LinearRegression().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jl.save(fitted, f"{folder}/line.jlinear")
        ...     print(jl.load(f"{folder}/line.jlinear").predict([[3.0]]))
        [7.]
    """
    if not _is_saved(estimator):
        raise ValueError(f"save takes a fitted jlinear estimator, and then a path, but it got {estimator!r}")
    Path(path).write_bytes(packed(estimator))


def load(path: FilePath) -> Saved:
    """The estimator in a file from `save` or from `--save`. No code in the file is run.

    A file from `jlinear smooth --by site` gives a dictionary, with keys such as "site = north".

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jl.save(jl.LocalRegression(tau=2.0).fit([[0.0], [1.0]], [1.0, 3.0]), f"{folder}/fit.jlinear")
        ...     print(jl.load(f"{folder}/fit.jlinear").tau_)
        2.0
    """
    return read(path)[0]


def packed(estimator: Saved, command: dict[str, object] | None = None) -> bytes:
    """The file's bytes. `command` is what the command line needs to read new rows."""
    writer = Writer()
    document = {"format": _FORMAT, "version": VERSION, "command": writer.write(command)}
    document["estimator"] = writer.write(estimator)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same fit gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(writer.arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def read(path: FilePath) -> tuple[Saved, dict | None]:
    """The two arguments of `packed`."""
    data = Path(path).read_bytes()
    if data.startswith(_PICKLE):
        raise ValueError(f"{path} looks like a pickle, which could run code, so it is not opened")
    if not data.startswith(_ZIP):
        raise ValueError(f"{path} is not a jlinear model file; --save and jl.save write one")
    try:
        return _unpacked(data)
    except Newer as error:
        raise ValueError(f"{path} is from a newer jlinear, since {error}; upgrade jlinear") from None
    except Exception as error:  # A stranger's bytes can go wrong in any way.
        if type(error) is ValueError:
            cause = str(error)
        else:
            cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"{path} is damaged, or is not a jlinear model file: {cause[:400]}") from None


def _unpacked(data: bytes) -> tuple[Saved, dict | None]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        # Nothing is compressed, so a small file cannot swell in memory.
        if any(member.compress_type for member in members) or sum(m.file_size for m in members) > len(data):
            raise ValueError("its parts are compressed")
        document = json.loads(archive.read(_DOCUMENT))
        if document["format"] != _FORMAT:
            raise ValueError("it names another format")
        if document["version"] > VERSION:
            raise Newer(f"its format is {document['version']} and this one reads up to {VERSION}")
        arrays: Sequence[np.ndarray] = [
            np.lib.format.read_array(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
            for number in range(len(members) - 1)
        ]
    reader = Reader(arrays)
    estimator = reader.read(document["estimator"])
    if not _is_saved(estimator):
        raise ValueError("it holds no fitted estimator")
    return estimator, reader.read(document["command"])


def _is_saved(given: object) -> bool:
    if isinstance(given, dict):
        each = list(given.values())
    else:
        each = [given]
    return bool(each) and all(isinstance(one, Estimator) and hasattr(one, "n_features_in_") for one in each)
