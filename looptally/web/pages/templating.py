"""The Jinja environment, and what templates may call."""

from collections.abc import Mapping
from functools import cache

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from looptally.display import causes, figures, names, sections, totals, wording
from looptally.display.diagnoses import troubles
from looptally.display.loops import mishaps
from looptally.display.text import counted
from looptally.web.pages.charts import laid_end_to_end


def render(template: str, values: Mapping[str, object]) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("looptally.web.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    formats = (figures.dollars, figures.number, figures.compact, figures.duration, figures.percent, counted)
    with_certainty = (totals.cost, totals.cost_of_call, totals.tokens, totals.took, totals.waited, totals.time_spent)
    environment.filters |= {each.__name__: each for each in (*formats, *with_certainty, sections.usual_signs)}
    environment.filters |= {"at": _at, "plain": _plain}
    environment.tests |= {"a": lambda value, kind: type(value).__name__ == kind}
    functions = (laid_end_to_end, mishaps, names.grouping, names.name_of, sections.Section, sections.texts_of, troubles)
    environment.globals |= {each.__name__: each for each in functions}
    environment.globals |= {"DASH": figures.DASH, "causes": causes, "totals": totals, "wording": wording}
    return environment


def _at(fraction: float) -> str:
    """A position in a drawing. The security policy allows no inline style, so geometry goes into SVG attributes."""
    return f"{fraction:.2%}"


def _plain(value: object) -> str:
    return figures.DASH if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
