"""Times and costs, as people read them."""


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    for size, unit in (86_400, "days"), (3_600, "h"), (60, "min"):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if amount >= 0.001 or not amount else f"${amount:.6f}"
