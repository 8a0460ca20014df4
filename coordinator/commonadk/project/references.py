"""`${NAME}` and `${NAME:-default}` within a setting."""

from collections.abc import Iterable, Iterator, Mapping

from dotenv import variables


def referred_to(texts: Iterable[str]) -> dict[str, bool]:
    """Each variable, and whether it must be set."""
    atoms = (atom for text in texts for atom in _atoms(text))
    return {atom.name: atom.default is None for atom in atoms if isinstance(atom, variables.Variable)}


def filled(text: str, given: Mapping[str, str]) -> str:
    return "".join(atom.resolve(given) for atom in _atoms(text))


def _atoms(text: str) -> Iterator[variables.Atom]:
    return variables.parse_variables(text.replace("${env:", "${"))
