# julia --project=julia examples/julia/generate.jl HuggingFaceTB/SmolLM2-135M-Instruct

using Unspool

model = Unspool.Model(ARGS[1])
println(generate(model, "The capital of France is"; max_tokens = 9).text)
