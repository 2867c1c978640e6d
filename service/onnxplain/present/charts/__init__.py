"""Charts of results and reports, as SVG."""

from onnxplain.present.charts.chart import Chart
from onnxplain.present.charts.reports import Report, report_charts
from onnxplain.present.charts.results import result_charts
from onnxplain.present.charts.svg import WIDTH, draw

__all__ = ["WIDTH", "Chart", "Report", "draw", "report_charts", "result_charts"]
