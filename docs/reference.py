"""A MkDocs hook that writes the API reference: an entry for each public name, which mkdocstrings fills in."""

import inspect
import json
import textwrap
import typing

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

# The other members of these classes are for the solvers.
MEMBERS = {
    "jl.Kernel": False,
    "jl.LocalFit": ["explain"],
    "jl.Model": ["hypothesis", "cost", "gradient", "hessian"],
    "jl.Prior": ["cost"],
}


def entry(heading: str, value: object) -> str:
    """What mkdocstrings needs to show one name."""
    options: dict[str, object] = {"heading": heading, "toc_label": heading}
    if isinstance(value, jl.Model):  # Its docstring is that of its module.
        path = f"jlinear.models.{value.name}"
        options["members"] = False
    else:
        path = f"{value.__module__}.{value.__qualname__}"
    if inspect.isclass(value):
        options |= {"inherited_members": True, "merge_init_into_class": True, "filters": ["!^_"]}
    if heading in MEMBERS:
        options["members"] = MEMBERS[heading]
    return f"::: {path}\n" + textwrap.indent(f"options: {json.dumps(options)}", "    ")


def result_types(public: list[object]) -> list[type]:
    """The named tuples that public functions return, and that have no public name of their own."""
    found = {}
    for function in filter(inspect.isfunction, public):
        returned = inspect.signature(function).return_annotation
        for kind in typing.get_args(returned) or [returned]:
            if hasattr(kind, "_fields") and kind not in public:
                found[kind.__name__] = kind
    return [found[name] for name in sorted(found)]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    public = {name: getattr(jl, name) for name in sorted(jl.__all__, key=str.lower) if name != "plot"}
    public |= {f"plot.{name}": getattr(jl.plot, name) for name in jl.plot.__all__}
    entries = [entry(f"jl.{name}", value) for name, value in public.items()]
    entries += [entry(kind.__name__, kind) for kind in result_types(list(public.values()))]
    page = "\n\n".join([INTRODUCTION, *entries])
    files.append(File.generated(config, "docs/reference.md", content=page))
    return files
