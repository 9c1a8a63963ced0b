"""Starts the `engraft` command. It imports next to nothing, so that Ctrl-C is handled from the first moment."""

import signal
import sys


def main() -> None:
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from engraft.cli.main import run

        run()
    except (KeyboardInterrupt, Exception):  # an extension that is being imported turns the first into ImportError
        if interrupted:
            sys.exit(128 + signal.SIGINT)
        raise


if __name__ == "__main__":
    main()
