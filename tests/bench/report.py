"""The table and the charts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from allocators import ADAPTER, ADAPTER_OF_EIGHT, DEFAULT, EXPANDABLE, VRAMPOOL, Figures
from machines import GIB, MIB
from matplotlib.figure import Figure

ByTrace = dict[str, dict[str, Figures]]
Measure = Callable[[Figures], float]
# The measure, then the figures of the three allocators, then the target and whether it is met.
Row = tuple[str, str, str, str, str, str]

HEADINGS = ("Measure", "PyTorch", "Expandable", "vrampool", "Target", "Met")
LEGEND = {
    DEFAULT: ("PyTorch", "#b0b7bf"),
    EXPANDABLE: ("PyTorch, expandable_segments", "#5f6b78"),
    VRAMPOOL: ("vrampool", "#0b7fc7"),
    ADAPTER: ("vrampool, through PyTorch", "#7cc4f0"),
}
THREE = (DEFAULT, EXPANDABLE, VRAMPOOL)


def ns(figures: Figures) -> float:
    return figures.ns


def held(figures: Figures) -> float:
    return figures.peak_held / figures.peak_live


def card(figures: Figures) -> float:
    return figures.smallest_card / figures.peak_live


def handles(figures: Figures) -> float:
    return figures.handles


def row(name: str, figures: list[str], target: str = "", met: bool = True) -> Row:
    default, expandable, ours = ["", "", *figures][-3:]
    return name, default, expandable, ours, target, ("yes" if met else "NO") if target else ""


def trace_rows(traces: ByTrace) -> list[Row]:
    def mean(measure: Measure, contender: str) -> float:
        return geometric_mean(measure(figures[contender]) for figures in traces.values())

    def ratio(measure: Measure, ours: str = VRAMPOOL) -> float:
        return mean(measure, ours) / mean(measure, EXPANDABLE)

    def means(measure: Measure, digits: int, note: str = "", ours: str = VRAMPOOL) -> list[str]:
        cells = [f"{mean(measure, each):.{digits}f}" for each in (DEFAULT, EXPANDABLE, ours)]
        return [*cells[:2], cells[2] + (f" ({note})" if note else "")]

    rows = []
    for name, ours, times in (
        ("C API", VRAMPOOL, 10),
        ("torch adapter", ADAPTER, 5),
        ("adapter, 8 GPUs", ADAPTER_OF_EIGHT, 5),
    ):
        faster = 1 / ratio(ns, ours)
        cells = means(ns, 0, f"{faster:.1f}x faster", ours)
        rows.append(row(f"Warm malloc or free, {name}, ns", cells, f"{times}x", faster >= times))
    worst = max(card(each[VRAMPOOL]) / card(each[EXPANDABLE]) for each in traces.values())
    cards = means(card, 3, f"{worst:.3f}x at worst")
    mapped = means(handles, 0, f"{ratio(handles):.2f}x")
    calls = [sum(figures[each].warm_calls for figures in traces.values()) for each in THREE]
    rows += [
        row("Peak held / peak live", means(held, 3), "no more", ratio(held) <= 1),
        row("Smallest card / peak live", cards, "1.01x", worst <= 1.01),
        row("Handles mapped", mapped, "0.5x", ratio(handles) <= 0.5),
        row("The same on the smallest card", means(lambda each: each.handles_on_smallest_card, 0)),
        row("Driver calls once shapes repeat", [str(each) for each in calls], "0", calls[2] == 0),
    ]
    for name, figures in traces.items():
        cells = [
            f"{held(figures[each]):.3f}, {card(figures[each]):.3f}, {figures[each].handles}"
            for each in THREE
        ]
        rows.append(row(f"{name}: held, card, handles", cells))
    return rows


def handover_rows(losses: dict[tuple[str, str, int], Any]) -> list[Row]:
    rows = []
    for (costs, example, gib), loss in losses.items():
        name = f"4 x {example}, {gib} GiB, {costs}: lost, with the start, longest wait"
        most = {"typical": 0.01, "worst": 0.02}[costs]
        cell = "not all ran"
        if loss:
            cell = f"{loss.settled:.1%}, {loss.whole:.1%}, {loss.longest_wait:.0f} s"
        rows.append(row(name, [cell], f"under {most:.0%}", bool(loss) and loss.settled < most))
    return rows


def fit_rows(ratios: dict[str, list[float]]) -> list[Row]:
    return [
        row(
            f"Smallest card against expandable's, {kind}",
            [", ".join(f"{ratio:.3f}" for ratio in each)],
            "1.01x",
            max(each) <= 1.01,
        )
        for kind, each in ratios.items()
    ]


def start_rows(times: dict[str, dict[str, float]]) -> list[Row]:
    return [
        row(
            f"To the end of the {model} model's first step, ms",
            [f"{each['stock'] * 1e3:.0f}", "", f"{each['more'] * 1e3:+.0f}"],
            "under +100",
            each["more"] < 0.1,
        )
        for model, each in times.items()
    ]


def give_up_rows(traces: list[dict[str, dict[str, float]]]) -> list[Row]:
    rows = []
    for rule in traces[0]:
        held = [geometric_mean(t[rule][key] for t in traces) for key in ("first_held", "last_held")]
        maps = [sum(t[rule][key] for t in traces) for key in ("second_maps", "last_maps")]
        name = f"Idle chunks go {rule}: "
        rows.append(row(name + "held, pass 1 and 20", [f"{held[0]:.3f}, {held[1]:.3f}"]))
        rows.append(row(name + "maps, pass 2 and 20", [f"{maps[0]}, {maps[1]}"]))
    return rows


def model_rows(models: dict[str, dict[str, dict[str, int]]]) -> list[Row]:
    return [
        row(
            f"{model} model, {peaks[DEFAULT]['live'] / GIB:.2f} GiB live: GiB held",
            [f"{peaks[each]['held'] / GIB:.3f}" for each in THREE],
            "no more",
            peaks[VRAMPOOL]["held"] <= peaks[EXPANDABLE]["held"],
        )
        for model, peaks in models.items()
    ]


def call_rows(times: dict[str, list[dict[str, float]]]) -> list[Row]:
    """The target is to grow no more than twice what stock PyTorch's does, or than twofold."""
    rows = []
    for name in times[DEFAULT][0]:
        stock, ours = ([each[name] for each in times[side]] for side in (DEFAULT, VRAMPOOL))
        cells = [f"{few:.1f}, {many:.1f}" for few, many in (stock, ours)]
        met = ours[1] / ours[0] < 2 * max(1, stock[1] / stock[0])
        rows.append(
            row(f"{name}, 1,000 and 100,000 live: us", [cells[0], "", cells[1]], "flat", met)
        )
    return rows


def thread_rows(times: dict[str, dict[tuple[int, int], float]]) -> list[Row]:
    return [
        row(
            "{} threads on {} GPUs: ns a call (adapter)".format(*load),
            [
                *(f"{times[each][load]:.0f}" for each in (DEFAULT, EXPANDABLE)),
                f"{times[VRAMPOOL][load]:.0f} ({times[ADAPTER][load]:.0f})",
            ],
        )
        for load in times[VRAMPOOL]
    ]


def stall_rows(stalls: dict[str, dict[str, float]]) -> list[Row]:
    def longest(name: str, key: str, target: str = "under 1") -> Row:
        cells = [f"{stalls[each][key] * 1e3:.2f}" for each in THREE]
        return row(f"{name}, ms", cells, target, stalls[VRAMPOOL][key] < 1e-3)

    return [
        longest("Longest malloc up to two million blocks", "growing"),
        longest("With a million, and as many gaps", "grown"),
        longest("Longest call that does nothing", "nothing", ""),
    ]


def pool_rows(pool: dict[str, Any]) -> list[Row]:
    def under(name: str, value: float, limit: int) -> Row:
        return row(name, [f"{value:.3g}"], f"under {limit}", value < limit)

    def tenfold(name: str, before: float, after: float) -> Row:
        cell = f"{before:.0f}, {after:.0f} ({after / before:.2f}x)"
        return row(name, [cell], "under 2x", after < 2 * before)

    blocks = [run["cpu_time"] for run in pool["live_blocks"]]
    few, many = pool["grants"]
    idle, attach = pool["idle"], pool["attach"]
    return [
        tenfold("100,000 live blocks, a million; 1,000 change: ns", *blocks[:2]),
        tenfold("100,000 live blocks, a million; all change: ns", *blocks[2:]),
        under("Growing by one chunk, in a row: median, us", pool["in_a_row"]["median"] * 1e6, 100),
        under("The same, 1 ms apart", pool["spaced_out"]["median"] * 1e6, 100),
        tenfold("25 clients, 256: median grant, us", few["median"] * 1e6, many["median"] * 1e6),
        under(
            f"256 clients, {many['per_second']:.0f} grants a second: p99, ms", many["p99"] * 1e3, 5
        ),
        under("256 clients: a scrape, ms", idle["scrape"] * 1e3, 50),
        under("256 clients: the daemon's peak memory, MiB", idle["resident"] / MIB, 64),
        under("256 idle clients: the daemon's CPU, % of a core", idle["idle_cpu"] * 100, 1),
        under("Attaching a segment of 32 GiB, median, ms", attach["median"] * 1e3, 50),
        row("The same: handles", [f"{attach['handles']:.0f}"], "160", attach["handles"] <= 160),
    ]


def placement_rows(figures: dict[str, Any]) -> list[Row]:
    def under(name: str, seconds: float, limit: int) -> Row:
        return row(f"{name}, ms", [f"{seconds * 1e3:.3g}"], f"under {limit}", seconds * 1e3 < limit)

    def sweep(name: str, *target: Any) -> Row:
        each = figures["sweeps"][name]
        cell = f"{each['seconds']:.0f} s ({each['stretch']:.2f}x), {each['failed']} failed"
        return row(f"A sweep of 1,000, {name.replace('_', ' ')}", [cell], *target)

    def modelled(count: str) -> list[Row]:
        plain, foreseen = zip(*model[count], strict=True)
        spans = [[f"{min(each):.3f} to {max(each):.3f}"] for each in (plain, foreseen)]
        name = f"Ten sweeps of {count} in model time, over the bound"
        return [
            row(name, spans[0], "within 1.1x", max(plain) <= 1.1),
            row("The same, sorted by one who knows their times", spans[1]),
        ]

    model, queue = figures["model"], figures["queue"]
    return [
        under("1,000 queued: a decision, median", model["median"], 1),
        under("The same, p99", model["p99"], 1),
        under("1,000 queued: status", queue["status"], 50),
        under("From a job's end to the next one's start: median", queue["fill"], 50),
        under("The same, slowest of 101", queue["slowest_fill"], 50),
        row("1,000 queued: the daemon's share of a core", [f"{queue['daemon_cpu']:.2%}"]),
        row("Theirs together", [f"{queue['queue_cpu']:.2%}"]),
        *modelled("300"),
        *modelled("1000"),
        sweep("placed", "within 1.1x", figures["sweeps"]["placed"]["stretch"] <= 1.1),
        sweep("one_a_gpu"),
        sweep("polled"),
        *(
            under(f"100,000 jobs: history {words}".strip(), seconds, 100)
            for words, seconds in figures["history"].items()
        ),
    ]


def weights_rows(figures: dict[str, Any]) -> list[Row]:
    def both(key: str, unit: float = 1) -> list[str]:
        return [f"{stock[key] / unit:.4g}", "", f"{shared[key] / unit:.4g}"]

    stock, shared = figures["stock"], figures["shared"]
    sooner, share = stock["ready"] / shared["ready"], shared["added"] / stock["weights"]
    return [
        row("A model's weights, MiB", both("weights", MIB)),
        row("The first worker's from_pretrained, s", [f"{figures['first']['ready']:.4g}"]),
        row("A second worker's, s", both("ready")),
        row("Times sooner", [f"{sooner:.1f}"], "at least 10", sooner >= 10),
        row("Its imports and context before that, s", both("imports")),
        row("What it adds to the GPU beside its context, MiB", both("added", MIB)),
        row("That, of the weights", [f"{share:.2%}"], "under 2%", share < 0.02),
    ]


def preload_rows(figures: dict[str, Any]) -> list[Row]:
    def added(what: str, key: str, most: float | None, unit: float = 1) -> Row:
        bare, ours = (figures[key][side] / unit for side in ("bare", "ours"))
        cells = [f"{ours - bare:+.1f} on {bare:.1f}"]
        return (
            row(what, cells, f"under +{most:g}", ours - bare < most) if most else row(what, cells)
        )

    return [
        added("A wrapped call by a link, ns", "linked", 10),
        added("By cuGetProcAddress, ns", "looked_up", 10),
        added("The same with 8 threads, ns", "threads", 10),
        added("A cuLaunchKernel through an open gate, ns", "gated", 10),
        added("The same with 8 threads, ns", "gated_threads", 10),
        added("A counted cuMemAlloc that has credit, ns", "allocation", 100),
        added("Its cuMemFree, ns", "free", None),
        added("A counted cuMemAllocAsync, ns", "pool", 100),
        added("A process that never starts CUDA, us", "start", 1000, unit=1000),
    ]


def pause_rows(figures: dict[str, Any]) -> list[Row]:
    ours, bare, by_hand = figures["paused"], figures["bare"], figures["by_hand"]
    rows = []
    for name, key in (("A pause", "out"), ("A resume", "in")):
        both = [f"{by_hand[key]:.3f}", "", f"{ours[key]:.3f}"]
        ratio = ours[key] / bare[key]
        rows += [
            row(
                f"{name} of {figures['live'] // MIB} MiB, s", both, "less", ours[key] < by_hand[key]
            ),
            row(
                f"Times a bare copy of {bare[key]:.3f} s",
                [f"{ratio:.2f}"],
                "at most 1.1",
                ratio <= 1.1,
            ),
        ]
    host, answers = ours["host"] / figures["live"], figures["answers"]
    return [
        *rows,
        row(
            "The waiter is served after this much of it",
            [f"{ours['first']:.1%}"],
            "under 10%",
            ours["first"] < 0.1,
        ),
        row("Host memory, times the live bytes", [f"{host:.3f}"], "at most 1.05", host <= 1.05),
        row(
            "Kept after the resume, MiB", [f"{ours['kept'] / MIB:.1f}"], "none", ours["kept"] < MIB
        ),
        row(
            "Idle jobs with 60% of a GPU that answer",
            [str(len(answers))],
            f"all {figures['jobs']}",
            len(answers) == figures["jobs"],
        ),
        row("The slowest answer, s", [f"{max(answers):.2f}"]),
    ]


def table(rows: Sequence[Sequence[str]], headings: Sequence[str] = HEADINGS) -> str:
    """In Markdown, aligned so that it reads on a terminal too."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |"
        for cells in [headings, ["-" * width for width in widths], *rows]
    )


def draw_bars(
    path: Path, title: str, traces: ByTrace, measure: Measure, contenders: tuple[str, ...]
) -> None:
    figure = Figure(figsize=(max(8, len(traces) * 1.2), 3.4), layout="constrained")
    axes = figure.subplots()
    width = 0.85 / len(contenders)
    for place, contender in enumerate(contenders):
        label, color = LEGEND[contender]
        positions = [i + (place - (len(contenders) - 1) / 2) * width for i in range(len(traces))]
        values = [measure(figures[contender]) for figures in traces.values()]
        bars = axes.bar(positions, values, width, label=label, color=color)
        axes.bar_label(bars, fmt=lambda value: f"{value:.{int(value < 10)}f}", fontsize=8)
    axes.set_xticks(range(len(traces)), list(traces), fontsize=9, parse_math=False)
    axes.set_yticks([])
    axes.margins(x=0.01, y=0.1)
    axes.tick_params(length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=11)
    figure.legend(loc="outside lower center", ncols=len(contenders), frameon=False, fontsize=9)
    # Text as text and no date, so that the file is small and changes only with the figures.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "vrampool"}):
        figure.savefig(path, metadata={"Date": None})


def draw_charts(traces: ByTrace, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    title = "Nanoseconds for a warm malloc or free (simulated GPU; lower is better)"
    draw_bars(folder / "time.svg", title, traces, ns, (DEFAULT, EXPANDABLE, ADAPTER, VRAMPOOL))
    title = "Peak memory held beyond peak live bytes, % (simulated GPU; lower is better)"
    draw_bars(folder / "memory.svg", title, traces, lambda each: 100 * (held(each) - 1), THREE)
