import os

from unspool import _engine


def install_prefix() -> str:
    """The folder with the C API: `include`, `lib/libunspool.so`, `lib/pkgconfig` and `share/doc/unspool/examples`."""
    # An editable install keeps the Python files elsewhere.
    return os.path.dirname(_engine.__file__)
