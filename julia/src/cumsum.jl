const SUM = 0
const Summable = Union{UInt8,Int32,UInt32,Int64,UInt64,Float32,Float64}

"""
    Unspool.cumsum!(B, A; dims) -> B

Write the running sums of the GPU array `A` to `B`, which may be `A`. The sums are made in the type of `B`: `UInt8`, or
an integer or a float of 32 or 64 bits. A vector needs no `dims`.
"""
function cumsum!(B::AbstractArray{T}, A::AbstractArray; dims::Integer = default_dims(A)) where {T}
    axes(B) == axes(A) || throw(DimensionMismatch("B has the size $(size(B)), and A $(size(A))"))
    dims >= 1 || throw(ArgumentError("dims must be 1 or more, not $dims"))
    T <: Summable || throw(ArgumentError("there is no kernel that sums in $T"))
    foreach(device_and_stream, (A, B))
    if dims == 1 && eltype(A) == T && is_packed(A) && is_packed(B) && !isempty(A) && !Base.mightalias(A, B)
        sum_columns!(B, A)
        return B
    end
    B === A || (B .= A)
    return along!(packed -> sum_columns!(packed, packed), B, dims)
end

function sum_columns!(B, A)
    call = c_function(:unspool_inclusive_scan)
    items = size(A, 1)
    GC.@preserve A B launch(B) do on
        @ccall $call(type_code(eltype(A))::Int32, address(A)::Ptr{Cvoid}, address(B)::Ptr{Cvoid},
            (length(A) ÷ items)::Int64, items::Int64, SUM::Int32, on::Ref{On})::Int32
    end
end
