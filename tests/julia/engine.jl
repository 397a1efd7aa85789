# The engine's calls on the CPU, against transformers' results and the command line's.

using Test
using Unspool
using Unspool: Model, from_json, to_json

const MODEL = joinpath(@__DIR__, "../data/tiny/llama")
const PROGRAM = joinpath(ENV["UNSPOOL_BIN"], "unspool")
const EXPECTED = from_json(read(joinpath(MODEL, "expected.json"), String))
const OPTIONS = (device = :cpu, dtype = "f32", threads = 1)

@testset "JSON" begin
    @test to_json((a = Any[1, 2.5f0, true, nothing], b = Dict(3 => :x))) == """{"a":[1,2.5,true,null],"b":{"3":"x"}}"""
    @test to_json("é\"\\\n\0") == "\"é\\u0022\\u005c\\u000a\\u0000\""
    @test from_json(""" { "a" : [ ], "b": [-1, 2e-3, 18446744073709551615, null, false, {}] }""") ==
          Dict("a" => [], "b" => [-1, 0.002, typemax(UInt64), nothing, false, Dict()])
    @test from_json("\"\\u00e9\\ud83c\\udf0a\\n\\\"\\\\\\/河\"") == "é🌊\n\"\\/河"
end

model = Model(MODEL; OPTIONS...)

@testset "generate" begin
    result = generate(model, EXPECTED["prompt"]; max_tokens = 16, logprobs = 0)
    @test result["choices"][1]["token_ids"] == EXPECTED["token_ids"]
    @test result["choices"][1]["logprobs"] ≈ EXPECTED["logprobs"] atol = 1e-3

    prompt = "naïve \"quotes\"\n\t🌊\\"
    printed = read(`$PROGRAM generate $MODEL $prompt --max-tokens 20 --device cpu --dtype f32`, String)
    @test generate(model, prompt; max_tokens = 20).text == chop(printed)
    @test generate(model, "a"; max_tokens = 1, temperature = 1, seed = typemax(UInt64))["seed"] === typemax(UInt64)
end

@testset "messages" begin
    template = tempname()
    write(template, "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}")
    reply = Model(MODEL; chat_template = template, OPTIONS...) do chat
        generate(chat; messages = [(role = "user", content = "Hi")], max_tokens = 1, echo = true)
    end
    plain = generate(model, "user: Hi"; max_tokens = 1, echo = true)
    @test reply["prompt_token_ids"] == plain["prompt_token_ids"]
end

@testset "events and tasks" begin
    events = []
    result = generate(event -> push!(events, event), model, EXPECTED["prompt"]; max_tokens = 16)
    @test join(event.text for event in events) == result.text
    @test reduce(vcat, event["token_ids"] for event in events) == EXPECTED["token_ids"]
    @test_throws DivideError generate(_ -> throw(DivideError()), model, "a")

    results = asyncmap(count -> generate(model, EXPECTED["prompt"]; max_tokens = count), 1:8)
    @test [result["choices"][1]["token_ids"] for result in results] == [EXPECTED["token_ids"][1:n] for n in 1:8]
end

@testset "the example" begin
    example = joinpath(@__DIR__, "../../examples/julia/generate.jl")
    expected = read(`$PROGRAM generate $MODEL "The capital of France is" --max-tokens 9`)
    @test read(`$(Base.julia_cmd()) $example $MODEL`) == expected
end

@testset "errors" begin
    @test_throws r"ArgumentError.*top_q" generate(model, "a"; top_q = 1)
    @test_throws r"ArgumentError.*UTF-8" generate(model, "\xff")
    @test_throws r"ArgumentError.*NaN" generate(model, "a"; temperature = NaN)
    @test_throws r"ArgumentError.*Regex" generate(model, "a"; regex = r"a")
    @test_throws r"ArgumentError.*config.json" Model(mktempdir())
    @test_throws r"ArgumentError.*CuArray" Unspool.sort!([2, 1])
    close(model)
    close(model)
    @test_throws r"ArgumentError.*closed" generate(model, "a")
end
