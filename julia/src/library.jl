# Finds the library's functions, and turns their statuses into exceptions.

"A failure of the network, the disk or the GPU, or the lack of a GPU. A wrong argument is an `ArgumentError`."
struct Error <: Exception
    msg::String
end

Base.showerror(io::IO, error::Error) = print(io, "Unspool.Error: ", error.msg)

const OK, INVALID_ARGUMENT, OUT_OF_MEMORY, TIMEOUT = 0, 1, 3, 5

# It is opened on first use, so that the package precompiles without it.
const library = Ref(C_NULL)

function c_function(name::Symbol)
    if library[] == C_NULL
        try
            library[] = dlopen(get(ENV, "UNSPOOL_LIBRARY", "libunspool.so"))
        catch cause
            throw(Error("$(sprint(showerror, cause))\nInstall unspool, or set UNSPOOL_LIBRARY to its libunspool.so"))
        end
    end
    return dlsym(library[], name)
end

# The message belongs to the thread, so the task must not yield between the call and this.
function check(status::Int32)
    status == OK && return
    status == OUT_OF_MEMORY && throw(OutOfMemoryError())
    message = unsafe_string(@ccall $(c_function(:unspool_last_error))()::Cstring)
    throw(status == INVALID_ARGUMENT ? ArgumentError(message) : Error(message))
end
