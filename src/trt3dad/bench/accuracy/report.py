"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
import math
import random
from collections.abc import Sequence
from html import escape
from pathlib import Path

from PIL import Image

from trt3dad.bench.accuracy.evaluate import Outcome, PartResult
from trt3dad.bench.accuracy.summary import Summary
from trt3dad.bench.tables import Table, percent
from trt3dad.errors import Trt3dadError
from trt3dad.runtime.files import FileKind, replacing

_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1120px;margin:2rem auto;padding:0 1rem}
h1{margin-bottom:0}h2{margin:2.2rem 0 .6rem;font-size:1.15rem}p,figcaption,.card span{color:#566274;font-size:.88rem}
.cards,.gallery{display:grid;gap:12px;grid-template-columns:repeat(auto-fill,minmax(250px,1fr));margin-top:1.2rem}
.card{background:#f2f5f9;border-radius:8px;padding:12px 16px}.card b{display:block;font-size:1.9rem}
.wide{overflow-x:auto}table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums;font-size:.88rem}
td,th{padding:5px 10px;border-bottom:1px solid #e1e6ee;text-align:left}th{background:#f2f5f9}
figure{margin:0}img{width:100%;border-radius:6px}figcaption{overflow-wrap:anywhere}
svg{width:100%;font-size:13px}svg text{fill:#566274}circle{fill-opacity:.55}
"""
REPORT_FILE = FileKind("an evaluation's report", rb"\A<!doctype html>.*<title>Evaluation of ")
_MOST_MISTAKES, _MOST_PICTURES = 100, 24
_LOG2_RANGE = (-3, 5)
_LABELS_WIDTH, _PLOT_WIDTH, _ROW_HEIGHT = 190, 900, 24


def write_report(path: Path, title: str, subtitle: str, sections: Sequence[str]) -> None:
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(title)}</h1><p>{escape(subtitle)}</p>{''.join(sections)}</html>"
    )
    try:
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise Trt3dadError(f"{path} cannot be written ({error.strerror}); give --report another place") from error


def evaluation_sections(parts: Sequence[PartResult], summary: Summary) -> list[str]:
    warnings = [[part.name, warning] for part in parts for warning in part.warnings]
    return [
        _headline(summary),
        _scores(parts),
        *(table.html() for table in summary.tables()),
        _gallery(parts),
        _mistakes(parts),
        Table("Warnings from calibration", ["Part", "Warning"], warnings).html() if warnings else "",
    ]


def _headline(summary: Summary) -> str:
    overall = summary.overall
    cards = [(percent(overall.object_auroc), "object AUROC"), (percent(overall.point_auroc), "point AUROC")]
    for rate, name in ((overall.false_rejects, "false rejects"), (overall.escapes, "escapes")):
        cards.append((f"{rate.count} of {rate.total}", f"{name}; the rate may be up to {rate.interval[1]:.1%}"))
    return (
        '<div class="cards">'
        + "".join(f'<div class="card"><b>{a}</b><span>{b}</span></div>' for a, b in cards)
        + "</div>"
    )


def _scores(parts: Sequence[PartResult]) -> str:
    """One dot a scan, one row a kind and level, on a logarithmic axis through the limit."""
    rows: dict[str, list[tuple[str, Outcome]]] = {}
    for part in parts:
        for outcome in part.outcomes:
            rows.setdefault(", ".join(filter(None, [outcome.kind, outcome.level])), []).append((part.name, outcome))
    low, high = _LOG2_RANGE
    height = _ROW_HEIGHT * len(rows)

    def x(score: float) -> float:
        return _LABELS_WIDTH + _PLOT_WIDTH * (math.log2(min(max(score, 2**low), 2**high)) - low) / (high - low)

    marks = []
    for score in (2.0**power for power in range(low, high + 1)):
        colour, label = ("#1c2430", "limit") if score == 1 else ("#e1e6ee", f"{score:g}")
        marks.append(f'<path d="M{x(score)} 0V{height}" stroke="{colour}"/>')
        marks.append(f'<text x="{x(score)}" y="{height + 16}" text-anchor="middle">{label}</text>')
    for row, (name, members) in enumerate(rows.items()):
        y = _ROW_HEIGHT * (row + 0.5)
        marks.append(f'<text x="0" y="{y + 4}">{escape(name)}</text>')
        for index, (part_name, outcome) in enumerate(members):
            if outcome.judged:
                colour = "#2468c8" if outcome.sort in ("passed", "caught") else "#e0590b"
                hint = escape(f"{part_name} {outcome.result.source}: {outcome.rank:.2f}")
                place = f'cx="{x(outcome.rank):.1f}" cy="{y + index * 5 % 13 - 6}"'
                marks.append(f'<circle {place} r="4" fill="{colour}"><title>{hint}</title></circle>')
    return (
        f'<h2>Scores</h2><svg viewBox="0 0 {_LABELS_WIDTH + _PLOT_WIDTH + 20} {height + 22}">{"".join(marks)}</svg>'
        "<p>One dot for each judged scan. Orange ones got the wrong verdict.</p>"
    )


def _gallery(parts: Sequence[PartResult]) -> str:
    """As many different sorts of outcome and flaw as fit, from different parts."""
    pictures = [(part.name, *picture) for part in parts for picture in part.pictures]
    random.Random(0).shuffle(pictures)
    groups: dict[tuple[str, str], list[tuple[str, Outcome, Image.Image]]] = {}
    for name, outcome, image in pictures:
        groups.setdefault((outcome.sort, outcome.kind), []).append((name, outcome, image))
    each = max(_MOST_PICTURES // max(len(groups), 1), 1)
    shown = [picture for key in sorted(groups) for picture in groups[key][:each]]
    figures = [
        f'<figure><img alt="heat map" src="{_data_url(image)}"><figcaption><b>{outcome.sort}</b> '
        f"{escape(f'{name} {outcome.result.source}, score {outcome.rank:.2f}')}<br>{escape(outcome.result.reason)}"
        "</figcaption></figure>"
        for name, outcome, image in shown
    ]
    return f'<h2>Examples</h2><div class="gallery">{"".join(figures)}</div>' if figures else ""


def _mistakes(parts: Sequence[PartResult]) -> str:
    wrong = [(part.name, each) for part in parts for each in part.outcomes if each.sort not in ("passed", "caught")]
    wrong.sort(key=lambda pair: pair[1].sort == "escape")
    rows = [
        [name, each.result.source, each.sort, f"{each.rank:.2f}" if each.judged else "–", each.result.reason]
        for name, each in wrong[:_MOST_MISTAKES]
    ]
    note = f"The first {len(rows)} of {len(wrong)}." if len(wrong) > len(rows) else ""
    return Table("Wrong verdicts", ["Part", "Scan", "Outcome", "Score", "Reason"], rows, note).html() if rows else ""


def _data_url(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.convert("RGB").save(encoded, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
