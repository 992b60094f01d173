"""The `nunatak` command."""

import signal
import sys

from nunatak import _native


def main() -> None:
    # The shell handles Ctrl-C itself, and Python must not raise it again afterwards.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_shell(["nunatak", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
