"Stands in for the names of CUDA.jl that the extension uses. Its arrays are in host memory, as the host harness's are."
module CUDA

export CuArray

struct CuArray{T,N} <: DenseArray{T,N}
    items::Array{T,N}
    CuArray(items::AbstractArray{T,N}) where {T,N} = new{T,N}(Array(items))
end

const StridedCuArray = Union{CuArray,SubArray{<:Any,<:Any,<:CuArray,<:Tuple{Vararg{Base.RangeIndex}}}}

Base.size(A::CuArray) = size(A.items)
Base.IndexStyle(::Type{<:CuArray}) = IndexLinear()
Base.getindex(A::CuArray, i::Int) = A.items[i]
Base.setindex!(A::CuArray, value, i::Int) = A.items[i] = value
Base.similar(::CuArray, ::Type{T}, dims::Dims) where {T} = CuArray(Array{T}(undef, dims))
Base.elsize(::Type{<:CuArray{T}}) where {T} = sizeof(T)
Base.unsafe_convert(::Type{Ptr{T}}, A::CuArray{T}) where {T} = pointer(A.items)
Base.dataids(A::CuArray) = Base.dataids(A.items)

struct CuDevice end
device() = CuDevice()
deviceid(::CuDevice) = 0
stream() = (; handle = C_NULL)

end
