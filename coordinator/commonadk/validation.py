"""Where commonadk 0.0.2 has `ValidationError`."""

from .errors import ValidationError as ValidationError
