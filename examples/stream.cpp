// Streams one completion, then runs two more in one batch.
// Usage: example_stream MODEL

#include <iostream>
#include <vector>

#include "unspool/unspool.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: example_stream MODEL\n";
    return 2;
  }
  try {
    unspool::Engine engine(argv[1], {.context = 128});

    unspool::Stream stream = engine.submit({.prompt = "def fibonacci(n):", .max_tokens = 32});
    while (const auto event = stream.next()) std::cout << event->delta.text << std::flush;
    std::cout << '\n';

    const std::vector<unspool::Request> batch = {
        {.prompt = "The capital of France is", .max_tokens = 4},
        {.prompt = "Once upon a time", .max_tokens = 16, .temperature = 0.8, .seed = 1},
    };
    for (const unspool::Stream& each : engine.submit(batch)) {
      const unspool::Result result = each.result();
      std::cout << result.choices[0].score() << '\t' << result.choices[0].text << '\n';
    }
  } catch (const unspool::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
