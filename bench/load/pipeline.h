// The timed loop: keeps every slot of every client busy, from one thread.
#pragma once

#include "workloads.h"

// Longer calls count as this long.
enum { MAX_LATENCY_MICROSECONDS = 1000 * 1000 };

typedef struct {
    uint64_t operations, calls;
    double seconds;
    uint32_t *calls_by_microseconds;
} Tally;

// Sends calls until the time is up, the work is done or `stop_descriptor` is readable or closed (-1 for none).
// Then waits for those in flight.
Tally run_pipelines(const Workload *workload, Worker *workers, uint32_t count, double seconds, int stop_descriptor);

// The time, in microseconds, within which this share of the calls were answered.
uint32_t latency_percentile(const Tally *tally, double share);
