// nfsload: a pipelined NFSv4.1 load generator for a server on 127.0.0.1. It prints one line of JSON.
//
// Each client is a different user, not root, and sends COMPOUNDs shaped like Linux's, but asks for no
// delegations. Wrong data ends the run. So does a fragmented reply, a short transfer or NFS4ERR_DELAY:
// those are legal, but a server that resorts to them is not the one being measured.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "pipeline.h"

enum { FIRST_USER = 1000, MAX_CLIENTS = 1000, MAX_BLOCK_BYTES = 1 << 20 };

static const char USAGE[] = "usage: nfsload port=N server_pid=N folder=PATH file_bytes=N small_files=N"
                            " workload=NAME clients=N depth=N block_bytes=N milliseconds=N";

static const char *text_argument(char **arguments, const char *name) {
    size_t length = strlen(name);
    for (; *arguments; arguments++)
        if (!strncmp(*arguments, name, length) && (*arguments)[length] == '=')
            return *arguments + length + 1;
    fail("%s is missing; %s", name, USAGE);
}

static int64_t number_argument(char **arguments, const char *name, int64_t lowest, int64_t highest) {
    char *end;
    int64_t value = strtoll(text_argument(arguments, name), &end, 10);
    if (*end || value < lowest || value > highest)
        fail("%s must be a whole number from %" PRId64 " to %" PRId64, name, lowest, highest);
    return value;
}

static Settings read_settings(char **arguments) {
    Settings settings = {
        .folder = text_argument(arguments, "folder"),
        .file_bytes = number_argument(arguments, "file_bytes", MAX_BLOCK_BYTES, INT64_MAX),
        .small_files = number_argument(arguments, "small_files", 1, INT32_MAX),
        .block_bytes = number_argument(arguments, "block_bytes", STAMPED_BLOCK_BYTES, MAX_BLOCK_BYTES),
        .client_count = number_argument(arguments, "clients", 1, MAX_CLIENTS),
        .run_stamp = now() * 1e6,
    };
    if (settings.block_bytes % STAMPED_BLOCK_BYTES)
        fail("block_bytes must be a multiple of %d", STAMPED_BLOCK_BYTES);
    return settings;
}

int main(int argument_count, char **arguments) {
    Settings settings = read_settings(arguments);
    const Workload *workload = find_workload(text_argument(arguments, "workload"));
    uint16_t port = number_argument(arguments, "port", 1, UINT16_MAX);
    uint32_t depth = number_argument(arguments, "depth", 1, MAX_SLOTS);
    double seconds = number_argument(arguments, "milliseconds", 1, INT32_MAX) / 1e3;
    clockid_t server_clock;
    if (clock_getcpuclockid(number_argument(arguments, "server_pid", 1, INT32_MAX), &server_clock))
        fail("no process has the id given as server_pid");

    Worker *workers = allocate(settings.client_count, sizeof *workers);
    for (uint32_t number = 0; number < settings.client_count; number++) {
        Worker *worker = &workers[number];
        worker->settings = &settings;
        worker->number = number;
        start_client(&worker->client, port, FIRST_USER + number, depth, settings.block_bytes);
        workload->prepare(worker);
    }

    // Unseeded, every round would visit the same blocks and files in the same order.
    srandom(settings.run_stamp);
    double cpu_before = read_clock(server_clock);
    Tally tally = run_pipelines(workload, workers, settings.client_count, seconds);
    double cpu_seconds = read_clock(server_clock) - cpu_before;

    for (Worker *worker = workers; worker < workers + settings.client_count; worker++) {
        if (workload->finish)
            workload->finish(worker);
        stop_client(&worker->client);
    }
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.6f, \"server_cpu_seconds\": %.6f,"
           " \"p50_us\": %u, \"p99_us\": %u}\n",
           tally.operations, tally.seconds, cpu_seconds, latency_percentile(&tally, 0.5),
           latency_percentile(&tally, 0.99));
    return EXIT_SUCCESS;
}
