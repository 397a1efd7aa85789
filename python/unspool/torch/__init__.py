"""A repeatable `EmbeddingBag` for PyTorch. This is the only part of unspool that imports it."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("unspool.torch needs PyTorch: pip install torch", name="torch")

from ._embedding_bag import SGD, AdaGrad, EmbeddingBag, LazyAdam

__all__ = ["SGD", "AdaGrad", "EmbeddingBag", "LazyAdam"]
