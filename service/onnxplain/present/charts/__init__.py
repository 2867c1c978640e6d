"""Charts of results and reports, as SVG."""

from onnxplain.present.charts.chart import Chart
from onnxplain.present.charts.reports import Report, report_charts
from onnxplain.present.charts.results import result_charts
from onnxplain.present.charts.svg import WIDTH, draw
from onnxplain.present.charts.tables import cell_text, table_chart

__all__ = ["WIDTH", "Chart", "Report", "cell_text", "draw", "report_charts", "result_charts", "table_chart"]
