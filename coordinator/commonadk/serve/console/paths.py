"""Where the console's requests go. The page itself is at `/`."""

CONSOLE_PATH = "/console/"
PUBLIC_PATH = f"{CONSOLE_PATH}public/"
"""What a browser needs in order to sign in."""
