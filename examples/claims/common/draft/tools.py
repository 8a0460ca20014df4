from commonadk import Context, File


def write_letter(text: str, ctx: Context) -> File:
    """Save a letter to the user, under our letterhead."""
    return File(f"Example Mutual\n\nDear {ctx.user},\n\n{text}\n".encode(), "letter.txt")
