#pragma once

// The CUDA runtime, behind C functions because the host harness's headers are C++. A failure ends the program.

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

/// The one stream that these calls use. It does not wait for the default stream.
void* device_stream(void);
void* device_allocate(size_t bytes);
void device_free(void* memory);
/// In any direction. Only the second waits.
void device_start_copy(void* to, const void* from, size_t bytes);
void device_copy(void* to, const void* from, size_t bytes);

/// Work on the stream is only recorded between these two, and the second runs it.
void device_record(void);
void device_replay(void);

#ifdef __cplusplus
}
#endif
