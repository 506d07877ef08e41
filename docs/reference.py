"""A MkDocs hook that writes the API reference, with an entry for each public name. mkdocstrings fills it in."""

import inspect
import json
import textwrap

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import jlinear as jl

INTRODUCTION = """# Docstrings

This page is made from the docstrings, which `help(jl.NAME)` also shows. [The API](api.md) groups the names by
task. The examples assume these imports:

```python
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jlinear as jl
```
"""


def entry(name: str, value: object) -> str:
    """What mkdocstrings needs to show one name."""
    options: dict[str, object] = {"heading": f"jl.{name}", "toc_label": name}
    if isinstance(value, jl.Model):  # Its docstring is that of its module.
        path = f"jlinear.models.{name}"
        options["members"] = False
    else:
        path = f"{value.__module__}.{value.__qualname__}"
    if inspect.isclass(value):
        options |= {"inherited_members": True, "merge_init_into_class": True, "filters": ["!^_"]}
    return f"::: {path}\n" + textwrap.indent(f"options: {json.dumps(options)}", "    ")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    names = sorted(set(jl.__all__) - {"plot"}, key=str.lower)
    entries = [entry(name, getattr(jl, name)) for name in names]
    entries += [entry(f"plot.{name}", getattr(jl.plot, name)) for name in jl.plot.__all__]
    page = "\n\n".join([INTRODUCTION, *entries])
    files.append(File.generated(config, "docs/reference.md", content=page))
    return files
