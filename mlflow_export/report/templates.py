"""The pages' templates. They escape whatever is put in them."""

from __future__ import annotations

from pathlib import Path

import jinja2


def load_templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
