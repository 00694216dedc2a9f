"""Profiles as tables and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from trt3dad.bench.profile.report import Latency, Profile
from trt3dad.bench.tables import Table
from trt3dad.errors import needs_extra
from trt3dad.runtime.files import FileKind, replacing

_BAR_WIDTH = 20
_ENOUGH_FOR_P99 = 100

PLOT_FILE = FileKind("a plot", rb"Matplotlib v")


def stage_table(profile: Profile) -> Table:
    total, cold = profile.end_to_end_ms, profile.cold_start_ms

    def row(name: str, latency: Latency) -> list[str]:
        bar = "#" * round(_BAR_WIDTH * latency.median / total.median) if latency is not total else ""
        return [name, *map(_ms, (latency.median, latency.p90, latency.p95, latency.p99, latency.max)), bar]

    offered = f", offered {profile.arrivals_per_s:g}" if profile.arrivals_per_s else ""
    few = f" (p99 is the maximum below {_ENOUGH_FOR_P99}; raise --duration)" if total.count < _ENOUGH_FOR_P99 else ""
    facts = {
        "Throughput": f"{profile.throughput_per_s:.1f} scans a second{offered}",
        "Measured": f"{total.count:,} inspections in {profile.duration_s:.1f} s{few}",
        "Verdicts": ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(profile.verdicts.items())),
        "Work": f"{profile.points:,} points; {', '.join(profile.checks)}",
        "Cold start": f"{cold.total:,.0f} ms: imports {cold.imports:,.0f}, bank and engines {cold.load:,.0f}, "
        f"first scan {cold.first_inspection:,.0f}",
        "Memory": f"{profile.peak_memory_mb:,.0f} MB at its peak; kernels' buffers {profile.kernel_memory_mb:,.0f} MB",
        "Device": profile.device,
        "Machine": profile.machine,
        "Versions": ", ".join(f"{name} {version}" for name, version in profile.versions.items()),
    }
    return Table(
        f"Latency in ms on {profile.subject}",
        ["Stage", "Median", "p90", "p95", "p99", "Max", "Share"],
        [row(name, latency) for name, latency in _latencies(profile).items()],
        "\n".join(f"- {name + ':':<12}{fact}" for name, fact in facts.items()),
    )


def sweep_table(profiles: Sequence[Profile]) -> Table:
    rows = [
        [
            f"{each.points:>10,}",
            _ms(each.end_to_end_ms.median),
            _ms(each.end_to_end_ms.p99),
            f"{each.throughput_per_s:.1f}",
            f"{each.peak_memory_mb:,.0f}",
            f"{each.verdicts.get('pass', 0)}/{each.end_to_end_ms.count}",
        ]
        for each in profiles
    ]
    return Table("Sweep", ["Points", "Median ms", "p99 ms", "Scans a second", "Peak MB", "Passing"], rows)


def comparison_table(before: Profile, after: Profile) -> Table:
    def figures(profile: Profile) -> dict[str, float]:
        return {
            **{f"{name}, median ms": latency.median for name, latency in _latencies(profile).items()},
            "end to end, p99 ms": profile.end_to_end_ms.p99,
            "scans a second": profile.throughput_per_s,
            "cold start, ms": profile.cold_start_ms.total,
            "peak memory, MB": profile.peak_memory_mb,
        }

    old, new, rows = figures(before), figures(after), []
    for name in {**new, **old}:
        change = f"{new[name] / old[name] - 1:+7.1%}" if old.get(name) and name in new else ""
        rows.append([name, *(_ms(side[name]) if name in side else "" for side in (old, new)), change])
    differences = [
        f"- The {field} differed: {getattr(before, field)!r}, then {getattr(after, field)!r}"
        for field in ("subject", "checks", "arrivals_per_s", "device", "machine", "versions")
        if getattr(before, field) != getattr(after, field)
    ]
    return Table(
        f"Before and after, on {after.subject}", ["", "Before", "After", "Change"], rows, "\n".join(differences)
    )


def plot_sweep(path: Path, profiles: Sequence[Profile], budget_ms: float | None) -> None:
    with needs_extra("bench"):
        from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.4), dpi=130, layout="constrained")
    axes = figure.subplots()
    points, totals = [each.points for each in profiles], [each.end_to_end_ms for each in profiles]
    medians = [total.median for total in totals]
    axes.plot(points, medians, "o-", color="black", linewidth=2.2, label="end to end, median")
    axes.fill_between(points, medians, [total.p99 for total in totals], color="black", alpha=0.12, label="up to p99")
    for count, median in zip(points, medians, strict=True):
        axes.annotate(f"{median:.1f}", (count, median), (0, 8), textcoords="offset points", ha="center")
    for name in profiles[0].stages_ms:
        stage = [each.stages_ms[name].median if name in each.stages_ms else float("nan") for each in profiles]
        if max(stage) > 0.01 * min(medians):
            axes.plot(points, stage, ".-", linewidth=1.2, label=name)
    if budget_ms:
        axes.axhline(budget_ms, color="crimson", linestyle="--", label="budget")
    axes.set(xscale="log", yscale="log", xlabel="points", ylabel="ms")
    axes.set_xticks(points, [f"{count:,}" for count in points])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title(profiles[0].device, fontsize="medium", wrap=True, parse_math=False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())


def _latencies(profile: Profile) -> dict[str, Latency]:
    return {**profile.stages_ms, "end to end": profile.end_to_end_ms}


def _ms(value: float) -> str:
    return f"{value:8,.2f}"
