# What the primitives share. An extension defines `address` and `device_and_stream` for its arrays.

not_on_gpu(A) = throw(ArgumentError("expected a CuArray or a strided view of one, not a $(typeof(A))"))

"The address of an array's first item, in device memory."
address(A) = not_on_gpu(A)

"The number of the GPU, and the stream, for work on an array."
device_and_stream(A) = not_on_gpu(A)

# In the order of unspool_type. BFloat16 is known by its name, since it belongs to another package.
const TYPES = (Bool, Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64, Float16, :BFloat16, Float32, Float64,
    Complex{Int8}, ComplexF32, ComplexF64)

function type_code(T::Type)
    code = findfirst(known -> known === T || (isprimitivetype(T) && known === nameof(T)), TYPES)
    code === nothing && throw(ArgumentError("there is no kernel for $T"))
    return Int32(code)
end

struct On
    device::Int32
    stream::Ptr{Cvoid}
    scratch::Ptr{Cvoid}
    scratch_bytes::Csize_t
    needed_bytes::Ptr{Csize_t}
end

const SCRATCH_ALIGNMENT = 256

# Calls primitive(on) to measure, and then to run. Scratch comes from the pool of the array's own library, which can
# collect garbage when memory runs short.
function launch(primitive, A)
    device, stream = device_and_stream(A)
    bytes = Ref{Csize_t}(0)
    GC.@preserve bytes check(primitive(On(device, stream, C_NULL, 0, Base.unsafe_convert(Ptr{Csize_t}, bytes))))
    bytes[] == 0 && return check(primitive(On(device, stream, C_NULL, 0, C_NULL)))
    scratch = similar(A, UInt8, Int(bytes[]) + SCRATCH_ALIGNMENT)
    GC.@preserve scratch begin
        start = Ptr{Cvoid}(cld(UInt(address(scratch)), SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT)
        check(primitive(On(device, stream, start, bytes[], C_NULL)))
    end
end

is_packed(A) = strides(A) == Base.size_to_strides(1, size(A)...)

# Calls f on a packed array whose first dimension is A's `dims`, and leaves in A what f made of it.
function along!(f, A, dims::Integer)
    dims >= 1 || throw(ArgumentError("dims must be 1 or more, not $dims"))
    device_and_stream(A)
    if isempty(A) || size(A, dims) == 1
        return A
    elseif dims == 1 && is_packed(A)
        f(A)
    else
        order = ntuple(i -> i == 1 ? Int(dims) : i == dims ? 1 : i, ndims(A))
        packed = similar(A)
        packed .= A
        turned = dims == 1 ? packed : permutedims(packed, order)
        f(turned)
        dims == 1 || permutedims!(packed, turned, order)
        A .= packed
    end
    return A
end

default_dims(A) = ndims(A) == 1 ? 1 : throw(UndefKeywordError(:dims))
