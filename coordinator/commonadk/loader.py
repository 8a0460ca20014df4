"""Where commonadk 0.0.2 has `load`."""

from .project.loader import load as load
