module UnspoolCUDAExt

import CUDA
import Unspool

Unspool.address(A::CUDA.StridedCuArray) = reinterpret(Ptr{Cvoid}, pointer(A))

# As CUDA.jl's own calls do, these run on the task's GPU and stream.
Unspool.device_and_stream(::CUDA.StridedCuArray) = CUDA.deviceid(CUDA.device()), Ptr{Cvoid}(CUDA.stream().handle)

end
