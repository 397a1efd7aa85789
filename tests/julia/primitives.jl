# The primitives' calls, against Julia's own. The kernels run on the host harness, and CUDA.jl is a stand-in.

using CUDA
using LinearAlgebra
using Random
using Test
using Unspool

Random.seed!(1)
small(T, dims...) = T.(rand(-3:3, dims...))
small(T::Type{<:Complex}, dims...) = T.(rand(-3:3, dims...), rand(-3:3, dims...))

@testset "sort!" begin
    for T in (Bool, Int8, UInt16, Int32, UInt64, Float16, Float32, Float64), rev in (false, true)
        items = rand(T, 300)
        if T <: AbstractFloat
            items = shuffle(T[items; -items; 0.0; -0.0; 0.0; -0.0; NaN; -NaN; Inf; -Inf; floatmax(T); nextfloat(T(0))])
        end
        A = CuArray(items)
        @test Unspool.sort!(A; rev) === A
        @test isequal(A.items, sort(items; rev))
    end
    every_half = reinterpret.(Float16, shuffle(0x0000:0xffff))
    @test isequal(Unspool.sort!(CuArray(every_half)).items, sort(every_half))

    items = randn(Float32, 7, 5, 3)
    for dims in 1:3
        @test Unspool.sort!(CuArray(items); dims).items == sort(items; dims)
    end
    A = CuArray(items)
    Unspool.sort!(view(A, 2:2:6, :, 2); dims = 1)
    sort!(view(items, 2:2:6, :, 2); dims = 1)
    @test A.items == items

    @test isempty(Unspool.sort!(CuArray(Int[])))
    @test_throws UndefKeywordError Unspool.sort!(A)
    @test_throws ArgumentError Unspool.sort!(A; dims = 0)
    @test_throws ArgumentError Unspool.sort!(CuArray(Int128[2, 1]))
    @test_throws ArgumentError Unspool.sort!(CuArray([2im, 1im]))
end

@testset "cumsum!" begin
    for (From, To) in (Int32 => Int32, Float64 => Float64, Int8 => Int64, Float16 => Float32)
        items = small(From, 500)
        A, B = CuArray(items), CuArray(zeros(To, 500))
        @test Unspool.cumsum!(B, A) === B
        @test B.items == cumsum(To.(items))
        @test A.items == items
    end
    items = small(Int64, 7, 5, 3)
    for dims in 1:4
        @test Unspool.cumsum!(CuArray(zero(items)), CuArray(items); dims).items == cumsum(items; dims)
        A = CuArray(items)
        @test Unspool.cumsum!(A, A; dims).items == cumsum(items; dims)
    end
    A = CuArray(1:9)
    @test Unspool.cumsum!(view(A, 2:9), view(A, 1:8)) == cumsum(1:8)

    @test_throws DimensionMismatch Unspool.cumsum!(CuArray([1]), CuArray([1, 2]))
    @test_throws ArgumentError Unspool.cumsum!(CuArray(Float16[1]), CuArray(Float16[1]))
    @test_throws ArgumentError Unspool.cumsum!(CuArray([1]), [1])
end

primitive type BFloat16 <: AbstractFloat 16 end
to_bfloat16(x::Float32) = reinterpret(BFloat16, UInt16(reinterpret(UInt32, x) >> 16))

@testset "mul!" begin
    m, n, k = 9, 6, 11
    stored(op, T, rows, columns) = op === identity ? small(T, rows, columns) : small(T, columns, rows)
    for (From, To) in (Float16 => Float16, Float16 => Float32, Int8 => Int32, Int8 => Float32, Float32 => Float32,
            Float64 => Float64, Complex{Int8} => ComplexF32, ComplexF32 => ComplexF32, ComplexF64 => ComplexF64),
        (left, right) in ((identity, identity), (transpose, adjoint), (adjoint, transpose))

        a, b, c = stored(left, From, m, k), stored(right, From, k, n), small(To, m, n)
        α, β = To <: Complex ? (2 - im, 3im) : (2, -3)
        C = CuArray(c)
        @test Unspool.mul!(C, left(CuArray(a)), right(CuArray(b)), α, β) === C
        @test C.items == Matrix{ComplexF64}(left(a)) * Matrix{ComplexF64}(right(b)) * α + c * β
    end

    a, b, x = small(Float32, m, k), small(Float32, k, n), small(Float32, k)
    A, B, X = CuArray(a), CuArray(b), CuArray(x)
    unset(dims...) = CuArray(fill(NaN32, dims...))
    @test Unspool.mul!(unset(m, n), A, B).items == a * b
    @test Unspool.mul!(unset(m, n), CuArray(to_bfloat16.(a)), CuArray(to_bfloat16.(b))).items == a * b
    @test Unspool.mul!(unset(m), A, X).items == a * x
    @test Unspool.mul!(unset(1, n), X', B).items == x' * b
    @test Unspool.mul!(unset(k, k), X, X').items == x * x'
    @test Unspool.mul!(unset(m, n), CuArray(a[:, 1:0]), CuArray(b[1:0, :])).items == zeros(m, n)

    c = small(Float32, m, n)
    C = CuArray(c)
    Unspool.mul!(view(C, 2:4, 1:2:5), view(A, 3:5, 2:6), view(B, 4:8, 2:4), 0.5, 1)
    c[2:4, 1:2:5] += a[3:5, 2:6] * b[4:8, 2:4] / 2
    @test C.items == c

    square = CuArray(small(Float32, k, k))
    @test_throws DimensionMismatch Unspool.mul!(C, A, A)
    @test_throws "share memory" Unspool.mul!(B, square, B)
    @test_throws "contiguous" Unspool.mul!(unset(5, n), view(A, 1:2:m, :), B)
    @test_throws "one type" Unspool.mul!(C, A, CuArray(Float64.(b)))
    @test_throws "CuArray" Unspool.mul!(C, a, B)
    @test_throws "from float32 to float64" Unspool.mul!(CuArray(zeros(m, n)), A, B)
    @test_throws "alpha must be real" Unspool.mul!(C, A, B, im, 0)
end

@testset "the example" begin
    example = Module()
    redirect_stdout(() -> Base.include(example, joinpath(@__DIR__, "../../examples/julia/primitives.jl")), devnull)
    @test Core.eval(example, :((x, sums, C))) == ([1, 2, 3, 4], [1, 3, 6, 10], [21 29; 29 41])
end
