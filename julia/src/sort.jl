"""
    Unspool.sort!(A; dims, rev = false) -> A

Sort a GPU array of integers or floats in the order of `isless`. A vector needs no `dims`.
"""
function sort!(A::AbstractArray{T}; dims::Integer = default_dims(A), rev::Bool = false) where {T}
    T <: Union{Integer,Base.IEEEFloat} || throw(ArgumentError("there is no kernel that sorts $T"))
    type_code(T)
    return along!(packed -> sort_columns!(packed, rev), A, dims)
end

function sort_columns!(A::AbstractArray{<:Integer}, rev::Bool)
    keys = similar(A)
    keys .= A
    sort_into!(A, keys, rev)
end

# The library holds -0.0 equal to 0.0, and puts a NaN first if its sign is set. So it is given integers that rise as
# isless does, in the copy that it needs anyway.
function sort_columns!(A::AbstractArray{<:Base.IEEEFloat}, rev::Bool)
    keys = similar(A, Base.uinttype(eltype(A)))
    keys .= to_key.(A)
    sort_into!(A, keys, rev)
    A .= from_key.(A)
end

# The subtraction wraps the negative NaNs, one for each fraction but 0, round to the top.
function to_key(x::T) where {T}
    bits = reinterpret(Base.uinttype(T), x)
    return (signbit(x) ? ~bits : bits | Base.sign_mask(T)) - Base.significand_mask(T)
end

# `key` holds a key's bits.
function from_key(key::T) where {T}
    bits = reinterpret(Base.uinttype(T), key) + Base.significand_mask(T)
    return reinterpret(T, bits < Base.sign_mask(T) ? ~bits : bits - Base.sign_mask(T))
end

# A column here is a row in C.
function sort_into!(A, keys, rev::Bool)
    call = c_function(:unspool_sort)
    items = size(A, 1)
    GC.@preserve A keys launch(A) do on
        @ccall $call(type_code(eltype(keys))::Int32, address(keys)::Ptr{Cvoid}, address(A)::Ptr{Cvoid},
            (length(A) ÷ items)::Int64, items::Int64, rev::Int32, on::Ref{On})::Int32
    end
end
