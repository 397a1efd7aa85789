# Needs CUDA.jl and a GPU.

using CUDA, Unspool

x = Unspool.sort!(CuArray([3, 1, 4, 2]))
sums = Unspool.cumsum!(similar(x), x)

A = CuArray(Float16[3 4; 1 2])
C = CuArray(ones(Float32, 2, 2))
Unspool.mul!(C, A', A, 2, 1)  # 2 * A' * A + C, summed in Float32

println(Array(x), " ", Array(sums), " ", Array(C))
