# JSON, which the standard library lacks. The reader gets only what the library wrote, so it checks nothing.

write_json(io::IO, ::Nothing) = print(io, "null")
write_json(io::IO, number::Integer) = print(io, number)
write_json(io::IO, name::Symbol) = write_json(io, String(name))
write_json(::IO, value) = throw(ArgumentError("a $(typeof(value)) cannot be written as JSON"))

function write_json(io::IO, number::Real)
    isfinite(number) || throw(ArgumentError("$number cannot be written as JSON"))
    print(io, Float64(number))
end

# Bytes that are not UTF-8 pass, for the library to refuse.
function write_json(io::IO, text::AbstractString)
    print(io, '"')
    for byte in codeunits(String(text))
        if byte < 0x20 || byte == UInt8('"') || byte == UInt8('\\')
            print(io, "\\u", string(byte; base = 16, pad = 4))
        else
            write(io, byte)
        end
    end
    print(io, '"')
end

function write_json(io::IO, items::Union{AbstractVector,Tuple})
    print(io, '[')
    join(io, (to_json(item) for item in items), ',')
    print(io, ']')
end

function write_json(io::IO, object::Union{AbstractDict,NamedTuple})
    print(io, '{')
    join(io, (to_json(string(key)) * ':' * to_json(value) for (key, value) in pairs(object)), ',')
    print(io, '}')
end

to_json(value) = sprint(write_json, value)

from_json(text::String) = read_json(IOBuffer(text))

const ESCAPES = Dict('b' => '\b', 'f' => '\f', 'n' => '\n', 'r' => '\r', 't' => '\t')
const WORDS = Dict("null" => nothing, "true" => true, "false" => false)

# Whether a list has another item. It passes what separates items, and the list's end.
function has_item(io::IO, closer::Char)
    skipchars(c -> isspace(c) || c == ',', io)
    peek(io, Char) == closer || return true
    skip(io, 1)
    return false
end

function read_json(io::IO)
    skipchars(c -> isspace(c) || c == ':', io)
    opener = read(io, Char)
    opener == '"' && return read_string(io)
    if opener == '['
        items = []
        while has_item(io, ']')
            push!(items, read_json(io))
        end
        return items
    elseif opener == '{'
        object = Dict{String,Any}()
        while has_item(io, '}')
            key = read_json(io)
            object[key] = read_json(io)
        end
        return object
    end
    word = string(opener)
    while !eof(io) && !(peek(io, Char) in ",]} \t\r\n")
        word *= read(io, Char)
    end
    haskey(WORDS, word) && return WORDS[word]
    # A seed may need all 64 bits.
    return @something tryparse(Int64, word) tryparse(UInt64, word) parse(Float64, word)
end

read_code_unit(io::IO) = parse(UInt16, String(read(io, 4)); base = 16)

function read_string(io::IO)
    text = IOBuffer()
    while (character = read(io, Char)) != '"'
        if character != '\\'
            print(text, character)
        elseif (escape = read(io, Char)) != 'u'
            print(text, get(ESCAPES, escape, escape))
        else
            units = [read_code_unit(io)]
            0xd800 <= units[1] < 0xdc00 && push!(units, read_code_unit(skip(io, 2)))
            print(text, transcode(String, units))
        end
    end
    return String(take!(text))
end
