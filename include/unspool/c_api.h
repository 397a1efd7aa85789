#ifndef UNSPOOL_C_API_H
#define UNSPOOL_C_API_H

// The engine and the GPU primitives, for C99 and for any language that can call it. It needs no CUDA header.

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

// Errors. A call that fails sets its output handle or string to null.

typedef int32_t unspool_status;
enum {
  UNSPOOL_OK = 0,
  /// An argument, an option, a request field, or the content of a file is wrong.
  UNSPOOL_INVALID_ARGUMENT = 1,
  /// The network, the disk or the device failed, or a model does not fit.
  UNSPOOL_FAILED = 2,
  /// An allocation on the host failed.
  UNSPOOL_OUT_OF_MEMORY = 3,
  /// A primitive cannot run: the build has no CUDA or no code for the card, or there is no driver or no such GPU.
  UNSPOOL_NO_GPU = 4,
  /// Nothing was ready in time. The call can be repeated.
  UNSPOOL_TIMEOUT = 5
};

/// Why this thread's last call did not give UNSPOOL_OK, or "". It lasts until the thread's next call that gives a
/// status, and may quote bytes that are not UTF-8.
const char* unspool_last_error(void);
/// The argument, option or field at fault in that call, or "".
const char* unspool_last_error_param(void);

/// Such as "0.1.0".
const char* unspool_version(void);

// The engine. JSON is UTF-8, and ends with a null byte. Any thread may use a handle, until one closes it.

typedef struct unspool_engine unspool_engine;
typedef struct unspool_stream unspool_stream;

/// Frees the JSON that a call gave, or null.
void unspool_free(char* json);

/// `model` is a folder, a GGUF file or a hub name. `options` is a JSON object of engine options, or null.
unspool_status unspool_engine_open(const char* model, const char* options, unspool_engine** engine);
/// Cancels what still runs. It takes null too.
void unspool_engine_close(unspool_engine* engine);
/// Describes the loaded model.
unspool_status unspool_engine_info(const unspool_engine* engine, char** info);

/// Waits for the result of a request, which is a line of `unspool generate --json`.
unspool_status unspool_generate(unspool_engine* engine, const char* request, char** result);
/// Gives the "embeddings" of a request's "texts" or, where it has a "query", their "scores".
unspool_status unspool_embed(unspool_engine* engine, const char* request, char** result);

/// Queues a request, which is batched with all others. Its stream may outlive the engine.
unspool_status unspool_submit(unspool_engine* engine, const char* request, unspool_stream** stream);
/// Gives what one choice has gained, or null after the last event. A negative timeout has no limit. One thread at a
/// time reads a stream's events.
unspool_status unspool_stream_next(unspool_stream* stream, int32_t timeout_ms, char** event);
/// Gives the whole result, whatever events were read.
unspool_status unspool_stream_result(const unspool_stream* stream, int32_t timeout_ms, char** result);
/// Ends the request now, and keeps its tokens.
unspool_status unspool_stream_cancel(unspool_stream* stream);
/// Cancels the request if it still runs. It takes null too.
void unspool_stream_close(unspool_stream* stream);

// The primitives. Arrays are in device memory. A call puts its work on a CUDA stream and returns without waiting.

typedef int32_t unspool_type;
enum {
  UNSPOOL_BOOL = 1,
  UNSPOOL_I8 = 2,
  UNSPOOL_U8 = 3,
  UNSPOOL_I16 = 4,
  UNSPOOL_U16 = 5,
  UNSPOOL_I32 = 6,
  UNSPOOL_U32 = 7,
  UNSPOOL_I64 = 8,
  UNSPOOL_U64 = 9,
  UNSPOOL_F16 = 10,
  UNSPOOL_BF16 = 11,
  UNSPOOL_F32 = 12,
  UNSPOOL_F64 = 13,
  /// A real part and then an imaginary part, each of the named type.
  UNSPOOL_COMPLEX_I8 = 14,
  UNSPOOL_COMPLEX_F32 = 15,
  UNSPOOL_COMPLEX_F64 = 16
};

/// The last argument of every primitive. Null stands for all zeros: the default stream of GPU 0.
typedef struct unspool_on {
  /// As CUDA numbers them. The thread's current GPU is put back afterwards.
  int32_t device;
  /// A cudaStream_t or CUstream of that GPU's primary context.
  void* stream;
  /// Device memory that starts at a multiple of 256, and is in use until the stream has passed the call. With null and
  /// 0 the call allocates its own, in stream order.
  void* scratch;
  size_t scratch_bytes;
  /// If it is not null, the call only writes here how much scratch it needs. Arrays may then be null, which
  /// counts as aligned: a product needs more for an input that starts at no multiple of 16 bytes.
  size_t* needed_bytes;
} unspool_on;

typedef int32_t unspool_order;
enum { UNSPOOL_ASCENDING = 0, UNSPOOL_DESCENDING = 1 };

/// Sorts each of the packed rows, stably. Keys have any type that is not complex. An output overlaps no other array.
unspool_status unspool_sort(unspool_type type, const void* keys, void* sorted_keys, int64_t rows, int64_t columns,
                            unspool_order order, const unspool_on* on);
/// The same, and moves a value with each key. Values start at a multiple of the largest power of two, up to 8, that
/// divides `value_bytes`.
unspool_status unspool_sort_pairs(unspool_type type, const void* keys, void* sorted_keys, size_t value_bytes,
                                  const void* values, void* sorted_values, int64_t rows, int64_t columns,
                                  unspool_order order, const unspool_on* on);
/// Writes the columns, from 0, that would sort each row.
unspool_status unspool_argsort(unspool_type type, const void* keys, int64_t* indices, int64_t rows, int64_t columns,
                               unspool_order order, const unspool_on* on);
/// Writes how each sorted row would begin, as packed rows of k, with the columns that the values came from.
unspool_status unspool_top_k(unspool_type type, const void* values, void* top_values, int32_t* top_indices,
                             int64_t rows, int64_t columns, int64_t k, unspool_order order, const unspool_on* on);

typedef int32_t unspool_combine;
enum { UNSPOOL_SUM = 0, UNSPOOL_MIN = 1, UNSPOOL_MAX = 2 };

/// Scans each of the packed rows, of U8 or of integers or floats of 32 or 64 bits. An item's output combines it and
/// those before it. `out` may be `items`.
unspool_status unspool_inclusive_scan(unspool_type type, const void* items, void* out, int64_t rows, int64_t columns,
                                      unspool_combine combine, const unspool_on* on);
/// The same without the item itself, so a row starts with the identity of `combine`.
unspool_status unspool_exclusive_scan(unspool_type type, const void* items, void* out, int64_t rows, int64_t columns,
                                      unspool_combine combine, const unspool_on* on);

typedef int32_t unspool_op;
enum { UNSPOOL_NO_TRANSPOSE = 0, UNSPOOL_TRANSPOSE = 1, UNSPOOL_CONJUGATE_TRANSPOSE = 2 };

typedef struct unspool_scalar {
  double real;
  double imaginary;
} unspool_scalar;

/// Column-major, as in BLAS. Strides count values.
typedef struct unspool_gemm_input {
  const void* data;
  /// From one column to the next, before `op`.
  int64_t leading;
  unspool_op op;
  /// 0 gives every batch the same matrix.
  int64_t batch_stride;
} unspool_gemm_input;

typedef struct unspool_gemm_output {
  void* data;
  int64_t leading;
  int64_t batch_stride;
} unspool_gemm_output;

/// C[m, n] = alpha * op(A)[m, k] * op(B)[k, n] + beta * C, for each batch. C is not read where beta is 0. The types:
///
///     F16 to F16 or F32       I8 to I32 or F32               F32, F64, COMPLEX_F32 or
///     BF16 to BF16 or F32     COMPLEX_I8 to COMPLEX_F32      COMPLEX_F64 to itself
unspool_status unspool_gemm(unspool_type type, unspool_type out_type, int64_t m, int64_t n, int64_t k, int64_t batches,
                            unspool_scalar alpha, unspool_gemm_input a, unspool_gemm_input b, unspool_scalar beta,
                            unspool_gemm_output c, const unspool_on* on);

typedef struct unspool_sampling {
  /// 0 takes the largest logit.
  float temperature;
  /// 0, 1 and 0 switch these three off.
  int32_t top_k;
  float top_p;
  float min_p;
  /// The same pair gives the same draws. Rows draw independently.
  uint64_t seed;
  uint64_t offset;
} unspool_sampling;

/// Draws a token from each of the packed rows of F32, F16 or BF16 logits, or gives -1 for a row with a NaN, +infinity
/// or nothing finite. `logprobs`, which may be null, gets its log-probability in the plain logits.
unspool_status unspool_sample(unspool_type type, const void* logits, int32_t* tokens, float* logprobs, int64_t rows,
                              int64_t vocabulary, unspool_sampling settings, const unspool_on* on);

#ifdef __cplusplus
}
#endif

#endif
