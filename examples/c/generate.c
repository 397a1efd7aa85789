// Completes a prompt, and prints the result as JSON.
//
//     cc -std=c99 generate.c $(pkg-config --cflags --libs unspool) -o generate
//     ./generate HuggingFaceTB/SmolLM2-135M-Instruct

#include <stdio.h>
#include <unspool/c_api.h>

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL\n", argv[0]);
    return 2;
  }

  const char* request = "{\"prompt\": \"The capital of France is\", \"max_tokens\": 2}";
  unspool_engine* engine = NULL;
  char* result = NULL;
  unspool_status status = unspool_engine_open(argv[1], NULL, &engine);
  if (status == UNSPOOL_OK) status = unspool_generate(engine, request, &result);
  if (status == UNSPOOL_OK) {
    puts(result);
  } else {
    fprintf(stderr, "%s\n", unspool_last_error());
  }
  unspool_free(result);
  unspool_engine_close(engine);
  return status == UNSPOOL_OK ? 0 : 1;
}
