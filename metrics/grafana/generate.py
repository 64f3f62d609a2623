"""Prints the dashboard. `make dashboard` saves it as dashboards/vrampool.json."""

import json
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
BOXES = 'instance=~"$instance"'
GPUS = BOXES + ', UUID=~"$gpu"'
OWNERS = 'user=~"$user", job_name=~"$job"'
JOB_LEGEND = "{{user}}/{{job_name}}"
# Prometheus's default scrape interval. Grafana makes $__rate_interval at least four times a query's
# least step, and with none it assumes 15 s: a window that holds one sample, and so has no rate.
MIN_STEP = "1m"

# From the bottom of the stack. `vrampool top` uses the same order and hues.
PARTS = {
    "live": "green",
    "rounding": "orange",
    "trapped": "red",
    "idle": "yellow",
    "named": "purple",
    "reserved": "blue",
    "free": "#8080804d",
    "outside": "#808080",
}

Panel = TypeVar("Panel", timeseries.Panel, stat.Panel, bargauge.Panel, table.Panel)


def device(metric: str, more: str = "") -> str:
    return f"vrampool_device_{metric}{{{GPUS}{more}}}"


def job(metric: str) -> str:
    return f"vrampool_job_{metric}{{{GPUS}, {OWNERS}}}"


def whole_job(metric: str, more: str = "") -> str:
    """A job's series that is not by GPU."""
    return f"vrampool_job_{metric}{{{BOXES}, {OWNERS}{more}}}"


def segment(metric: str, where: str = BOXES) -> str:
    return f'vrampool_segment_{metric}{{{where}, user=~"$user"}}'


def queue(metric: str) -> str:
    return f'vrampool_queue_{metric}{{{BOXES}, user=~"$user"}}'


def rate(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


def by_job(expression: str) -> str:
    return f"sum by (user, job_name) ({expression})"


def quantile(level: float, metric: str, labels: str = "le") -> str:
    return f"histogram_quantile({level}, sum by ({labels}) ({rate(device(metric + '_bucket'))}))"


JOB_WASTE = by_job(f"{job('rounding_bytes')} + {job('trapped_bytes')}")
JOB_FRAGMENTATION = f"{JOB_WASTE} / ({by_job(job('held_bytes'))} > 0)"


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def green_until(orange: float | None = None) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(color="green")]
    if orange is not None:
        steps.append(model.Threshold(value=orange, color="orange"))
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def query(expression: str, legend: str = "", name: str = "A") -> prometheus.Dataquery:
    target = prometheus.Dataquery().datasource(SOURCE).expr(expression)
    if "$__rate_interval" in expression:
        target.interval(MIN_STEP)
    return target.legend_format(legend).ref_id(name)


def placed(panel: Panel, title: str, meaning: str, unit: str, width: int, height: int) -> Panel:
    panel.title(title).description(meaning).datasource(SOURCE).unit(unit)
    return panel.span(width).height(height)


def figure(
    title: str, meaning: str, unit: str, expression: str, warn_at: float | None = None
) -> stat.Panel:
    return (
        placed(stat.Panel(), title, meaning, unit, width=3, height=4)
        .with_target(query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .thresholds(green_until(warn_at))
    )


def bars(title: str, meaning: str, unit: str, expression: str, legend: str) -> bargauge.Panel:
    return (
        placed(bargauge.Panel(), title, meaning, unit, width=12, height=8)
        .with_target(query(expression, legend).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(styles.VizOrientation.HORIZONTAL)
        .display_mode(styles.BarGaugeDisplayMode.BASIC)
        .thresholds(green_until())
        .min(0)
    )


def graph(title: str, meaning: str, unit: str, lines: dict[str, str]) -> timeseries.Panel:
    """`lines` maps each legend to its query."""
    panel = (
        placed(timeseries.Panel(), title, meaning, unit, width=8, height=8)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
        .show_points(styles.VisibilityMode.NEVER)
        .min(0)
    )
    for name, (legend, expression) in zip("ABCDEFGHIJ", lines.items(), strict=False):
        panel.with_target(query(expression, legend, name).range())
    return panel


def job_graph(title: str, meaning: str, unit: str, expression: str) -> timeseries.Panel:
    return graph(title, meaning, unit, {JOB_LEGEND: expression})


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(styles.StackingMode.NORMAL).group("A")
    return panel.stacking(stacking).fill_opacity(70)


def at_a_glance() -> list[stat.Panel | bargauge.Panel]:
    capacity = device("capacity_bytes")
    waste = f"sum({device('rounding_bytes')} + {device('trapped_bytes')})"
    busy = f"{device('held_bytes')} - {device('idle_bytes')} + {device('named_bytes')}"
    return [
        figure("Capacity", "What the pool can grant.", "bytes", f"sum({capacity})"),
        figure("Live", "What programs asked for.", "bytes", f"sum({device('live_bytes')})"),
        figure(
            "Available",
            "Free, or idle and there for whoever needs it.",
            "bytes",
            f"sum({device('free_bytes')} + {device('idle_bytes')})",
        ),
        figure(
            "Fragmentation",
            "The share of held bytes that serves nobody and cannot be given back.",
            "percentunit",
            f"{waste} / clamp_min(sum({device('held_bytes')}), 1)",
            warn_at=0.25,
        ),
        figure("Jobs", "On the chosen instances.", "none", f"sum(vrampool_jobs{{{BOXES}}})"),
        figure(
            "Waiting",
            "Requests that wait now, for memory or for a turn.",
            "none",
            f"sum({device('waiting_requests')})",
        ),
        figure(
            "Failures",
            "Requests that failed in the time range.",
            "none",
            f"round(sum(increase({device('failures_total')}[$__range])))",
            warn_at=1,
        ),
        figure(
            "Unhealthy GPUs",
            "GPUs whose driver is slow or failing, or all if the state folder is.",
            "none",
            "sum(1 - " + device("health", ', health="ok"') + ")",
            warn_at=1,
        ),
        bars(
            "Fullest GPUs",
            "The share of each pool that no other job can have.",
            "percentunit",
            f"topk(16, ({busy}) / ({capacity} > 0)"
            f" * on (job, instance, UUID) group_left (gpu) {device('info')})",
            "{{instance}} GPU {{gpu}} {{UUID}}",
        )
        .max(1)
        .thresholds(green_until(0.95)),
        bars(
            "Held by user",
            "In jobs and named segments, summed over the chosen GPUs.",
            "bytes",
            f"topk(16, sum by (user) ({job('held_bytes')} or {segment('held_bytes', GPUS)}))",
            "{{user}}",
        ),
    ]


def who_waits() -> list[bargauge.Panel | timeseries.Panel]:
    state = whole_job("state", ', state!="running"')
    blocked = f"{state} * ignoring (state) group_left {whole_job('blocked_seconds')}"
    return [
        bars(
            "Queued for GPUs, longest wait",
            "For room, for a job that is ahead (order), or for the user's cap.",
            "s",
            f"topk(16, max by (user, reason) ({queue('longest_wait_seconds')}))",
            "{{user}}: {{reason}}",
        ),
        bars(
            "Blocked in the pool",
            "Admitting: for a guarantee or a context. Queued: for a turn. Waiting: for memory."
            " Paused: to wake.",
            "s",
            f"topk(16, max by (user, job_name, state) ({blocked}) and on (user, job_name, state)"
            f" {state} == 1 or vector(0))",
            JOB_LEGEND + " {{state}}",
        ),
        stacked(
            graph(
                "The queue",
                "Jobs that wait for their GPUs. `vrampool status` lists them in order.",
                "short",
                {"{{user}}: {{reason}}": f"sum by (user, reason) ({queue('jobs')})"},
            )
        ).span(12),
        graph(
            "Jobs placed",
            "A minute. A long queue that moves is a sweep, and one that does not is stuck.",
            "short",
            {"placed": f"60 * sum({rate(f'vrampool_queue_placed_total{{{BOXES}}}')})"},
        ).span(12),
    ]


def unused() -> list[bargauge.Panel | timeseries.Panel]:
    inactive = f"on (instance, user, job_name) {whole_job('inactive_seconds')} > 600"
    return [
        bars(
            "Held, with no work for 10 minutes",
            "These jobs have allocated nothing and ended no step. Ask their owners.",
            "bytes",
            f"topk(16, {by_job(job('held_bytes') + ' and ' + inactive)} or vector(0))",
            JOB_LEGEND,
        ),
        bars(
            "Guaranteed on GPUs that the job has never used",
            "`vrampool run --gpus N` keeps a guarantee to the GPUs that a job needs.",
            "bytes",
            f"topk(16, {by_job(job('unused_guarantee_bytes'))} > 0 or vector(0))",
            JOB_LEGEND,
        ),
        graph(
            "Saved by the pool",
            "What the jobs would hold beyond this if each kept its peak, as its own cache does.",
            "bytes",
            {"saved": f"sum({device('saved_bytes')})"},
        ).span(12),
        graph(
            "Handed from job to job",
            "Idle memory that a neighbour needed, in the last hour.",
            "bytes",
            {"reclaimed": f"sum(increase({device('reclaimed_bytes_total')}[1h]))"},
        ).span(12),
    ]


def pauses() -> list[bargauge.Panel | timeseries.Panel]:
    def of_jobs(expression: str) -> str:
        """A job has these series only from its first pause on."""
        return f"{by_job(expression)} or vector(0)"

    reason = f"on (instance, user, job_name) group_left (reason) {whole_job('pause_info')}"
    return [
        bars(
            "Paused, and for whom",
            "What each paused job keeps in host memory.",
            "bytes",
            f"topk(16, {whole_job('paused_bytes')} * {reason} or vector(0))",
            JOB_LEGEND + " {{reason}}",
        ),
        bars(
            "What could not move",
            "Counted memory, and chunks that were lent or exported.",
            "bytes",
            f"topk(16, {of_jobs(whole_job('pause_stayed_bytes') + ' > 0')})",
            JOB_LEGEND,
        ),
        graph(
            "Host memory of paused jobs",
            "At the capacity, no more jobs are paused.",
            "bytes",
            {
                "paused": f"sum(vrampool_paused_bytes{{{BOXES}}})",
                "capacity": f"sum(vrampool_paused_capacity_bytes{{{BOXES}}})",
            },
        ),
        job_graph(
            "Moved to the host",
            "By pauses.",
            "Bps",
            of_jobs(rate(whole_job("pause_moved_bytes_total"))),
        ),
        job_graph(
            "Time to wake",
            "The mean so far, with the wait for room.",
            "s",
            of_jobs(f"{whole_job('waking_seconds_total')} / ({whole_job('pauses_total')} > 0)"),
        ),
    ]


def breakdown() -> timeseries.Panel:
    lines = {part: f"sum({device(part + '_bytes')})" for part in PARTS}
    lines["recent peak"] = f"sum({device('recent_peak_held_bytes')})"
    meaning = (
        "Live to free add up to the capacity. The dashed line is the most that jobs held lately."
    )
    panel = stacked(graph("$gpu", meaning, "bytes", lines))
    for part, color in PARTS.items():
        panel.override_by_name(part, [setting("color", {"mode": "fixed", "fixedColor": color})])
    panel.override_by_name(
        "recent peak",
        [
            setting("color", {"mode": "fixed", "fixedColor": "text"}),
            setting("custom.stacking", {"mode": "none", "group": "A"}),
            setting("custom.fillOpacity", 0),
            setting("custom.lineStyle", {"fill": "dash", "dash": [10, 10]}),
        ],
    )
    return panel.span(24).repeat("gpu").repeat_direction("h").max_per_row(2)


def job_table() -> table.Panel:
    parts = ["held", "live", "rounding", "trapped", "idle", "counted", "managed", "guarantee"]
    columns = {part: by_job(job(part + "_bytes")) for part in parts}
    columns["fragmentation"] = JOB_FRAGMENTATION
    columns["inactive"] = (
        f"min by (user, job_name) ({whole_job('inactive_seconds')}) and {columns['held']}"
    )
    panel = placed(table.Panel(), "Who has the memory", "Now.", "bytes", width=24, height=9)
    for name, expression in columns.items():
        panel.with_target(query(expression, name=name).format(PromQueryFormat.TABLE).instant())
    names = {f"Value #{name}": name for name in columns} | {"job_name": "job"}
    layout = {"excludeByName": {"Time": True}, "renameByName": names}
    return (
        panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .override_by_name("user", [setting("unit", "string")])
        .override_by_name("job", [setting("unit", "string")])
        .override_by_name("fragmentation", [setting("unit", "percentunit")])
        .override_by_name("inactive", [setting("unit", "s")])
        .sort_by([common.TableSortByFieldState().display_name("held").desc(True)])
    )


def jobs() -> list[table.Panel | timeseries.Panel]:
    return [
        job_table(),
        stacked(
            job_graph("Held by job", "Its chunks and credit.", "bytes", by_job(job("held_bytes")))
        ),
        job_graph(
            "Fragmentation by job", "(rounding + trapped) / held.", "percentunit", JOB_FRAGMENTATION
        ),
        stacked(job_graph("Waste by job", "Rounding + trapped.", "bytes", JOB_WASTE)),
        job_graph(
            "Largest free range",
            "A block up to this size may need no new chunk.",
            "bytes",
            f"max by (user, job_name) ({job('largest_free_range_bytes')})",
        ),
        graph(
            "Free ranges by size",
            "Many small ones are what traps memory.",
            "short",
            {"{{size}}": f"sum by (size) ({job('free_ranges')})"},
        ),
        job_graph(
            "Steps",
            "Of the jobs that mark their steps.",
            "ops",
            by_job(rate(whole_job("steps_total"))),
        ),
    ]


def segments() -> list[timeseries.Panel]:
    def by_segment(title: str, meaning: str, unit: str, series: str) -> timeseries.Panel:
        lines = {"{{user}}/{{segment}}": f"sum by (user, segment) ({series})"}
        return graph(title, meaning, unit, lines)

    held = segment("held_bytes", GPUS)
    return [
        stacked(by_segment("Held by segment", "On the chosen GPUs.", "bytes", held)),
        by_segment(
            "Users of each segment",
            "Processes that have it open. One with none is only being kept.",
            "short",
            segment("clients"),
        ),
        stacked(
            by_segment(
                "In host memory", "The pinned tail of each.", "bytes", segment("pinned_bytes")
            )
        ),
    ]


def contention() -> list[timeseries.Panel]:
    failures = f"60 * {rate(device('failures_total'))}"
    return [
        job_graph(
            "Waiting for memory",
            "The share of the time, summed over a job's requests.",
            "percentunit",
            by_job(rate(job("wait_seconds_total"))),
        ),
        job_graph(
            "Queued for a turn",
            "The share of the time.",
            "percentunit",
            by_job(rate(job("turn_queue_seconds_total"))),
        ),
        graph(
            "Failures by cause",
            "A minute. `vrampool why` explains each.",
            "short",
            {"{{cause}}": f"sum by (cause) ({failures})"},
        ),
        job_graph(
            "Reclaimed",
            "Idle chunks given up for a neighbour.",
            "binBps",
            by_job(rate(job("reclaimed_bytes_total"))),
        ),
        graph(
            "Grant latency",
            "From a request's arrival to its reply.",
            "s",
            {
                "median": quantile(0.5, "grant_duration_seconds"),
                "99th percentile": quantile(0.99, "grant_duration_seconds"),
            },
        ),
        graph(
            "Driver calls",
            "The 99th percentile of their duration.",
            "s",
            {"{{call}}": quantile(0.99, "driver_call_duration_seconds", "le, call")},
        ),
    ]


def variable(name: str, label: str, series: str, values: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {values})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def build() -> model.Dashboard:
    holders = f'{{__name__=~"vrampool_(job|segment)_held_bytes", {GPUS}}}'
    users_jobs = f'vrampool_job_held_bytes{{{GPUS}, user=~"$user"}}'
    board = (
        dashboard.Dashboard("vrampool")
        .uid("vrampool")
        .description("Who has the GPUs' memory, and how much of it is wasted.")
        .tags(["gpu", "vrampool"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable("instance", "Instance", "vrampool_build_info", "instance"))
        .with_variable(variable("gpu", "GPU", f"vrampool_device_info{{{BOXES}}}", "UUID"))
        .with_variable(variable("user", "User", holders, "user"))
        .with_variable(variable("job", "Job", users_jobs, "job_name"))
    )
    ids = iter(range(1, 1000))
    for title, panels in (
        ("At a glance", at_a_glance()),
        ("Who waits, and why", who_waits()),
        ("What lies unused, and what is saved", unused()),
        ("Paused jobs", pauses()),
        ("Jobs", jobs()),
        ("Named segments", segments()),
        ("Waits and failures", contention()),
        # Last, since a fleet has many.
        ("Each GPU", [breakdown()]),
    ):
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board.build()


if __name__ == "__main__":
    print(json.dumps(build(), cls=JSONEncoder, indent=1, sort_keys=True))
