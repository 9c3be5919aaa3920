"""Self-contained HTML pages, rendered from the Jinja templates in `templates/`."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from roadeye.core.console import format_value


def encode_data_uri(content: bytes) -> str:
    """Return the `data:` URI of a PNG or JPEG file's `content`."""
    subtype = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def render_template(template_name: str, **values: Any) -> str:
    """Render the template with HTML escaping. An undefined variable is an error."""
    environment = Environment(
        loader=PackageLoader("roadeye.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_value": format_value, "data_uri": encode_data_uri}
    return environment.get_template(template_name).render(**values)
