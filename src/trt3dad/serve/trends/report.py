"""Trends as HTML: a fragment for the page, and the same as one file that needs nothing else."""

import base64
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from trt3dad.runtime.files import FileKind
from trt3dad.serve.trends.summary import HOUR_S, Trends

REPORT_FILE = FileKind("a shift report", rb'<meta name="generator" content="trt3dad report">')
_CAUSES = {
    "identity": "another object",
    "surface": "odd surface",
    "shape": "overall shape",
    "missing": "missing material",
    "extra": "extra material",
}


def render_trends(trends: Trends) -> str:
    return _render("trends.html", trends, linked=True)


def render_report(trends: Trends) -> str:
    style = (files("trt3dad.serve.web") / "static/trends.css").read_text(encoding="utf-8")
    return _render("report.html", trends, linked=False, style=style)


def _render(template: str, trends: Trends, **context: object) -> str:
    def clock(time: float | datetime) -> str:
        moment = time if isinstance(time, datetime) else datetime.fromtimestamp(time, trends.since.tzinfo)
        one_day = (trends.until - trends.since).total_seconds() <= 24 * HOUR_S
        return moment.astimezone(trends.since.tzinfo).strftime("%H:%M" if one_day else "%d %b %H:%M")

    return _environment().get_template(template).render(trends=trends, clock=clock, **context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("trt3dad.serve.trends", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"axis": _axis, "zip": zip}
    environment.filters |= {
        "count": "{:,}".format,
        "percent": lambda share: "–" if share is None else f"{100 * share:.1f}%",
        "index": lambda value: "–" if value is None else f"{value:.2f}",
        "mm": "{:.3f}".format,
        "cause": lambda cause: _CAUSES.get(cause, cause),
        "jpeg": lambda data: f"data:image/jpeg;base64,{base64.b64encode(data).decode()}",
    }
    return environment


def _axis(values: Iterable[float], margin: float = 8.0) -> Callable[[float], float]:
    """Maps a value to its distance from the top of a plot that holds all of these, in percent."""
    low, high = min(values := list(values)), max(values)
    if high == low:
        return lambda _: 50.0
    return lambda value: round(margin + (100 - 2 * margin) * float((high - value) / (high - low)), 2)
