"""`build()` and `build_mixed()`: an SDK's own objects, made in the caller's process."""
