// Failure, memory and time.
#pragma once

#include <stddef.h>
#include <time.h>

// Prints one line and exits. A run that met anything unexpected must give no figure.
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Zeroed memory that lives until the program ends.
void *allocate(size_t count, size_t size);

double read_clock(clockid_t clock);

static inline double now(void) { return read_clock(CLOCK_MONOTONIC); }
