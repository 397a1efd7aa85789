"""The exceptions. The extension raises them too."""


class Error(RuntimeError):
    """A failure at run time: the network, the disk, the device, too little memory, or a model that was closed."""

    __module__ = "unspool"


class InputError(Error, ValueError):
    """Something that the caller gave is wrong: an option, a request field, or the content of a file."""

    __module__ = "unspool"

    param: str | None
    """The request field or option at fault, where there is one."""
    index: int | None
    """Which of several prompts is at fault."""

    def __init__(self, message: str, param: str | None = None, index: int | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.index = index
