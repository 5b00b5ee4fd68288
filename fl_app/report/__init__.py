"""Run folders as tables, plots and one HTML page. docs/reports.md describes them."""

from importlib.util import find_spec

from fl_app.errors import InputError

if missing := [name for name in ("jinja2", "matplotlib", "scipy") if not find_spec(name)]:
    raise InputError(
        f"reports and comparisons need {' and '.join(missing)}: pip install 'pressflower[report]'"
    )

from fl_app.report.comparison import Comparison
from fl_app.report.page import write_report
from fl_app.report.rows import Row

__all__ = ["Comparison", "Row", "write_report"]
