import re
from pathlib import Path

NOTES = Path(__file__).parents[1] / "notes"


def search_notes(query: str) -> dict[str, str]:
    """Find the passage of the notes that shares the most words with the query."""
    passages = [(path.name, text) for path in sorted(NOTES.glob("*.txt")) for text in path.read_text().splitlines()]
    source, passage = max(passages, key=lambda found: len(_words(query) & _words(found[1])))
    if not _words(query) & _words(passage):
        raise LookupError("no note is about that")
    return {"source": source, "passage": passage}


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w{4,}", text.lower())}
