"""Sort, scan, top-k, sampling and matmul on any DLPack array in GPU memory, without copies.

A call puts its work on a stream and returns without waiting, so it can be captured in a CUDA graph. The first PyTorch
or CuPy array among its arguments decides whose current stream that is, and which library allocates the results. Arrays
of other libraries need ``out=``, and run on the legacy default stream unless ``stream=`` names another.

A wrong type raises TypeError. A wrong device, shape, layout or value raises unspool.InputError, which is a ValueError.
A missing or failing GPU raises unspool.Error.
"""

from ._arrays import Array
from ._matmul import matmul
from ._sample import NOT_FINITE, sample
from ._scan import scan
from ._sort import argsort, sort, sort_pairs, top_k

__all__ = ["NOT_FINITE", "Array", "argsort", "matmul", "sample", "scan", "sort", "sort_pairs", "top_k"]
