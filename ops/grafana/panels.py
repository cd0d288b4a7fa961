"""The parts that every dashboard is made of."""

from collections.abc import Sequence
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from ops.grafana.links import FINDING_PAGE, Link, of_row, of_series, of_variable

_SOURCE = common_models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "fleetprof"


def _described(panel: Any, title: str, description: str, unit: str) -> Any:
    return panel.title(title).description(description).unit(unit).datasource(_SOURCE)


def _query(expr: str, number: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expr).ref_id(chr(ord("A") + number))


def number(title: str, description: str, unit: str, expr: str) -> stat.Panel:
    plain = dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("text")
    panel = _described(stat.Panel(), title, description, unit).span(6).height(4).color_scheme(plain)
    return panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).with_target(
        _query(expr).instant()
    )


def graph(
    title: str, description: str, unit: str, queries: dict[str, str], links: Sequence[Link] = ()
) -> timeseries.Panel:
    """`queries` has an expression for each legend."""
    legend = common.VizLegendOptions().show_legend(True).placement(common_models.LegendPlacement.BOTTOM)
    panel = _described(timeseries.Panel(), title, description, unit).span(12).height(9).legend(legend)
    for index, (text, expr) in enumerate(queries.items()):
        panel.with_target(_query(expr, index).legend_format(text).range())
    return panel.axis_soft_min(0).data_links([link.built(of_series) for link in links])


def rows(
    title: str,
    description: str,
    unit: str,
    expr: str,
    labels: Sequence[str],
    value: str | None = None,
    links: Sequence[Link] = (),
) -> table.Panel:
    """A column for each of the labels, and one headed `value`, by which the rows are sorted."""
    organized = {
        "excludeByName": {"Time": True, "Value": value is None},
        "indexByName": {name: index for index, name in enumerate([*labels, "Value"])},
        "renameByName": {"Value": value} if value else {},
    }
    panel = _described(table.Panel(), title, description, unit).span(24).height(8)
    panel.with_target(
        _query(f"max by ({', '.join(labels)}) ({expr})").format(PromQueryFormat.TABLE).instant()
    )
    panel.with_transformation(models.DataTransformerConfig("organize", options=organized))
    if value:
        panel.sort_by([common.TableSortByFieldState().display_name(value).desc(True)])
    return panel.data_links([link.built(of_row) for link in links])


def open_findings(selector: str) -> table.Panel:
    panel = rows(
        "Open findings",
        "What is wrong now, costliest first. Click one for its kernels, shapes, devices and evidence.",
        "short",
        f"24 * fleetprof_finding_lost_devices * on (finding, instance) group_right () "
        f"fleetprof_finding_info{{{selector}}}",
        ["kind", "workload", "summary", "finding"],
        "device-hours lost a day",
        [FINDING_PAGE],
    )
    for label, width in {
        "kind": 110,
        "workload": 160,
        "finding": 120,
        "device-hours lost a day": 180,
    }.items():
        panel.override_by_name(label, [models.DynamicConfigValue("custom.width", width)])
    return panel.no_value("None")


def variable(label: str, series: str, several: bool = False) -> dashboard.QueryVariable:
    """Match one that takes several values with `=~`, for which Grafana escapes them."""
    built = (
        dashboard.QueryVariable(label)
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.NATURAL_ASC)
    )
    if several:
        built.multi(True).include_all(True).all_value(".*")
        built.current(models.VariableOption(text="All", value="$__all"))
    return built


def board(
    name: str,
    title: str,
    description: str,
    variables: Sequence[dashboard.QueryVariable],
    findings: str,
    panels: Sequence[Any],
    page: Link | None = None,
) -> dashboard.Dashboard:
    """`findings` selects those that are marked on its graphs."""
    built = dashboard.Dashboard(f"fleetprof / {title}").uid(f"fleetprof-{name}").description(description)
    built.tags([_TAG]).time("now-3h", "now").refresh("1m").tooltip(models.DashboardCursorSync.CROSSHAIR)
    built.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    # `serve` exports its --external-url, so the links need no setting here.
    address = variable("url", "fleetprof_page_info").name("page").hide(models.VariableHide.HIDE_VARIABLE)
    for each in (address, *variables):
        built.with_variable(each)
    built.annotation(
        dashboard.AnnotationQuery()
        .name("Findings")
        .datasource(_SOURCE)
        .enable(True)
        .icon_color("red")
        .expr(
            "max by (finding, kind, workload) (fleetprof_finding_open "
            f"and on (finding) fleetprof_finding_info{{{findings}}})"
        )
        .step("60s")
        .title_format("{{kind}} in {{workload}}")
        .text_format("Finding {{finding}}")
        .tag_keys("kind")
    )
    others = dashboard.DashboardLink("Dashboards").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    built.link(others.keep_time(True))
    web = page.built(of_variable) if page else dashboard.DashboardLink("Web page").url("${page:raw}/")
    built.link(web.type(models.DashboardLinkType.LINK).icon("external link"))
    for index, panel in enumerate(panels, 1):
        built.with_panel(panel.id(index))
    return built
