struct GemmInput
    data::Ptr{Cvoid}
    leading::Int64
    op::Int32
    batch_stride::Int64
end

struct GemmOutput
    data::Ptr{Cvoid}
    leading::Int64
    batch_stride::Int64
end

# The array as it is stored, and its unspool_op.
unwrap(A) = A, 0
unwrap(A::Transpose) = parent(A), 1
unwrap(A::Adjoint) = parent(A), 2

function leading(name::String, A)
    device_and_stream(A)
    size(A, 1) <= 1 || stride(A, 1) == 1 || throw(ArgumentError("the columns of $name must be contiguous"))
    return size(A, 2) <= 1 || isempty(A) ? size(A, 1) : stride(A, 2)
end

"""
    Unspool.mul!(C, A, B, α = true, β = false) -> C

Compute `C = A * B * α + C * β` on the GPU. `A` and `B` have one type and may be transposed or adjoint. `C` has that
type or, from `Float16`, `BFloat16` and `Int8`, `Float32`. `Int8` gives `Int32` and not itself, and `Complex{Int8}`
gives `ComplexF32`. `C` is not read where `β` is 0.
"""
function mul!(C::AbstractVecOrMat, A::AbstractVecOrMat, B::AbstractVecOrMat, α::Number = true, β::Number = false)
    m, n, k = size(A, 1), size(B, 2), size(A, 2)
    if size(B, 1) != k || (size(C, 1), size(C, 2)) != (m, n)
        throw(DimensionMismatch("A has the size $(size(A)), B $(size(B)) and C $(size(C))"))
    end
    eltype(A) == eltype(B) || throw(ArgumentError("A holds $(eltype(A)) and B $(eltype(B)), but they need one type"))
    (a, a_op), (b, b_op) = unwrap(A), unwrap(B)
    lda, ldb, ldc = leading("A", a), leading("B", b), leading("C", C)
    (Base.mightalias(C, a) || Base.mightalias(C, b)) && throw(ArgumentError("C must not share memory with A or B"))
    type, out_type = type_code(eltype(A)), type_code(eltype(C))
    call = c_function(:unspool_gemm)
    GC.@preserve a b C launch(C) do on
        @ccall $call(type::Int32, out_type::Int32, m::Int64, n::Int64, k::Int64, 1::Int64, α::ComplexF64,
            GemmInput(address(a), lda, a_op, 0)::GemmInput, GemmInput(address(b), ldb, b_op, 0)::GemmInput,
            β::ComplexF64, GemmOutput(address(C), ldc, 0)::GemmOutput, on::Ref{On})::Int32
    end
    return C
end
