#pragma once

#include "array.h"
#include "device.h"

/// Ends the program unless the condition holds, and names the case that describe() last gave.
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
void check(int holds, const char* condition, const char* file, int line);
void describe(const char* format, ...);

/// On the tests' stream, with scratch that the call allocates.
const unspool_on* on_stream(void);

void test_sorts(void);
void test_scans(void);
void test_gemm(void);
void test_sampling(void);
void test_stream_and_scratch(void);
void test_wrong_arguments(void);
