"""The `commonadk` program."""

import gc


def main() -> int:
    gc.disable()  # imports make many objects and little garbage; it is enabled again as a command begins
    try:
        from . import cli

        return cli.main()
    except KeyboardInterrupt:  # during the imports
        return 130
    finally:
        gc.freeze()  # or exiting would look through them all


if __name__ == "__main__":
    raise SystemExit(main())
