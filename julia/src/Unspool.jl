"""
Text generation and GPU primitives, over the C API of `libunspool.so`.

`Unspool.sort!`, `Unspool.cumsum!` and `Unspool.mul!` are functions of their own, so loading this package changes what
no other code calls.
"""
module Unspool

using Libdl: dlopen, dlsym
using LinearAlgebra: Adjoint, Transpose

export generate

include("library.jl")
include("json.jl")
include("model.jl")
include("device.jl")
include("sort.jl")
include("cumsum.jl")
include("mul.jl")

end
