"""Environment variables: `.env` files, the shell's own, and which of them are secret."""
