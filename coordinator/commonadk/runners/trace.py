"""Where commonadk 0.0.2 has `Trace`."""

from ..runs.trace import Trace as Trace
