"""Fill a page template. Every value is escaped, so a user's text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mdpet_cli import __version__

_templates = Environment(
    loader=PackageLoader("mdpet_cli.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template_name: str, **context: Any) -> str:
    """The HTML of a file in `templates/`. Pages extend `base.html` and fill its blocks `title` and `body`."""
    return _templates.get_template(template_name).render({"version": __version__} | context)
