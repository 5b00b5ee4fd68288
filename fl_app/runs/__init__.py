"""The run folder."""

from fl_app.runs.folder import RunFolder

__all__ = ["RunFolder"]
