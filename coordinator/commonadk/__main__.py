"""The `commonadk` program."""

import gc


def main() -> int:
    gc.disable()  # imports make many objects and little garbage; it is enabled again as a command begins
    from . import cli

    try:
        return cli.main()
    finally:
        gc.freeze()  # or exiting would look through them all


if __name__ == "__main__":
    raise SystemExit(main())
