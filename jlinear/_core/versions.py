"""Which releases are installed, for reports."""

import contextlib
from importlib import metadata


def installed_version(package: str) -> str | None:
    """None for a package that is not installed. A checkout can run without being so."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None
