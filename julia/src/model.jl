"""
    Model(name; options...)
    Model(f, name; options...)

Load a folder, a GGUF file or a hub name. The keywords are the engine's options, such as `device = "cpu"`. `close` frees
the model at once, and the second form closes it after `f(model)`.
"""
mutable struct Model
    handle::Ptr{Cvoid}
    const lock::ReentrantLock

    function Model(name::AbstractString; options...)
        handle = Ref(C_NULL)
        open = c_function(:unspool_engine_open)
        check(@ccall $open(name::Cstring, to_json(options)::Cstring, handle::Ref{Ptr{Cvoid}})::Int32)
        return finalizer(release, new(handle[], ReentrantLock()))
    end
end

function Model(f, name::AbstractString; options...)
    model = Model(name; options...)
    try
        return f(model)
    finally
        close(model)
    end
end

function release(model::Model)
    @ccall $(c_function(:unspool_engine_close))(model.handle::Ptr{Cvoid})::Cvoid
    model.handle = C_NULL
    return
end

Base.close(model::Model) = @lock model.lock release(model)
Base.isopen(model::Model) = model.handle != C_NULL

"A result, or an event of a stream. `text` is the first choice's or the event's, and `output[key]` reads its JSON."
struct Output
    text::String
    json::Dict{String,Any}
end

Base.getindex(output::Output, key::AbstractString) = output.json[key]
Base.keys(output::Output) = keys(output.json)

function submit(model::Model, request::String)
    stream = Ref(C_NULL)
    call = c_function(:unspool_submit)
    GC.@preserve model @lock model.lock begin
        isopen(model) || throw(ArgumentError("the model is closed"))
        check(@ccall $call(model.handle::Ptr{Cvoid}, request::Cstring, stream::Ref{Ptr{Cvoid}})::Int32)
    end
    return stream[]
end

# A task that waits in C holds up its thread, the collector and Ctrl-C, so it waits in Julia.
function wait_for_json(name::Symbol, stream::Ptr{Cvoid})
    call = c_function(name)
    json = Ref(Ptr{UInt8}(C_NULL))
    while (status = @ccall $call(stream::Ptr{Cvoid}, 0::Int32, json::Ref{Ptr{UInt8}})::Int32) == TIMEOUT
        sleep(0.001)
    end
    check(status)
    json[] == C_NULL && return nothing
    text = unsafe_string(json[])
    @ccall $(c_function(:unspool_free))(json[]::Ptr{UInt8})::Cvoid
    return from_json(text)
end

"""
    generate([f], model, [prompt]; fields...) -> Output

Complete `prompt`, a string or a vector of token ids, or reply to `messages`. The keywords are the request's fields,
such as `max_tokens = 9`. `f` is called with each event as it comes. The requests of several tasks run in one batch.
"""
generate(model::Model, prompt = nothing; fields...) = run_request(nothing, model, (; prompt, fields...))
generate(f::Function, model::Model, prompt = nothing; fields...) = run_request(f, model, (; prompt, fields...))

function run_request(f, model::Model, request::NamedTuple)
    stream = submit(model, to_json(request))
    # Collecting the model would cancel the request.
    GC.@preserve model try
        while f !== nothing && (event = wait_for_json(:unspool_stream_next, stream)) !== nothing
            f(Output(event["text"], event))
        end
        result = wait_for_json(:unspool_stream_result, stream)
        return Output(result["choices"][1]["text"], result)
    finally
        @ccall $(c_function(:unspool_stream_close))(stream::Ptr{Cvoid})::Cvoid
    end
end
