"""From a template to a page on disk."""

from pathlib import Path
from typing import Any

import jinja2

from ...files import replacing


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template, named by its path in the daod package. All text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daod", "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template(template).render(values)
    with replacing(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))
