"""The `unspool` command, which is a program of its own in the package."""

import os
import signal
import sys

from unspool._prefix import install_prefix


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(install_prefix(), "bin", "unspool")
    os.execv(program, ["unspool", *sys.argv[1:]])


if __name__ == "__main__":
    main()
