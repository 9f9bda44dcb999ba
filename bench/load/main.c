// nfsload: a pipelined NFSv4.1 load generator for a server on 127.0.0.1. It prints one line of JSON.
//
// Each client is a different user, not root, and sends COMPOUNDs shaped like Linux's, but asks for no
// delegations. Wrong data ends the run. So does a fragmented reply, a short transfer or NFS4ERR_DELAY:
// those are legal, but a server that resorts to them is not the one being measured.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "pipeline.h"

enum { MAX_CLIENTS = 4096, MAX_BLOCK_BYTES = 1 << 20 };

// What the clients do between the line "ready" and the end of standard input.
typedef enum { HOLD_NONE, HOLD_BUSY, HOLD_IDLE } Hold;

static const char USAGE[] =
    "usage: nfsload port=N server_pid=N directory=PATH name=NAME file_bytes=N small_files=N workload=NAME"
    " clients=N first_user=N jobs=N depth=N block_bytes=N layout=staggered|together|separate stable=0|1 once=0|1"
    " own_addresses=0|1 milliseconds=N hold=none|busy|idle flavor=sys|krb5|krb5i|krb5p tls=0|1";
static const char *const LAYOUTS[] = {"staggered", "together", "separate", NULL};
static const char *const FLAVORS[] = {"sys", "krb5", "krb5i", "krb5p", NULL};
static const char *const HOLDS[] = {"none", "busy", "idle", NULL};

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

static int choice_argument(char **arguments, const char *name, const char *const *choices) {
    for (int index = 0; choices[index]; index++)
        if (!strcmp(text_argument(arguments, name), choices[index]))
            return index;
    fail("%s has an unknown value; %s", name, USAGE);
}

static Settings read_settings(char **arguments) {
    Settings settings = {
        .directory = text_argument(arguments, "directory"),
        .name = text_argument(arguments, "name"),
        .file_bytes = number_argument(arguments, "file_bytes", MAX_BLOCK_BYTES, INT64_MAX),
        .small_files = number_argument(arguments, "small_files", 1, INT32_MAX),
        .block_bytes = number_argument(arguments, "block_bytes", STAMPED_BLOCK_BYTES, MAX_BLOCK_BYTES),
        .client_count = number_argument(arguments, "clients", 1, MAX_CLIENTS),
        .jobs_per_client = number_argument(arguments, "jobs", 1, number_argument(arguments, "depth", 1, MAX_SLOTS)),
        .layout = choice_argument(arguments, "layout", LAYOUTS),
        .stability = number_argument(arguments, "stable", 0, 1) ? FILE_SYNC : UNSTABLE,
        .once = number_argument(arguments, "once", 0, 1),
        .run_stamp = now() * 1e6,
    };
    if (settings.block_bytes % STAMPED_BLOCK_BYTES)
        fail("block_bytes must be a multiple of %d", STAMPED_BLOCK_BYTES);
    return settings;
}

static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}))
        fail("cannot raise the limit on open files: %m");
}

static void say_ready(void) {
    puts("ready");
    fflush(stdout);
}

static void print_result(const Tally *tally, double cpu_seconds, const Worker *workers, uint32_t count) {
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.6f, \"server_cpu_seconds\": %.6f,"
           " \"p50_us\": %u, \"p99_us\": %u, \"client_operations\": [",
           tally->operations, tally->seconds, cpu_seconds, latency_percentile(tally, 0.5),
           latency_percentile(tally, 0.99));
    for (uint32_t index = 0; index < count; index++)
        printf("%s%" PRIu64, index ? ", " : "", workers[index].operations);
    printf("], \"commit_seconds\": [");
    for (uint32_t index = 0; index < count; index++)
        printf("%s%.6f", index ? ", " : "", workers[index].commit_seconds);
    puts("]}");
}

int main(int argument_count, char **arguments) {
    Settings settings = read_settings(arguments);
    const Workload *workload = find_workload(text_argument(arguments, "workload"));
    uint16_t port = number_argument(arguments, "port", 1, UINT16_MAX);
    uint32_t depth = number_argument(arguments, "depth", 1, MAX_SLOTS);
    double seconds = number_argument(arguments, "milliseconds", 1, INT32_MAX) / 1e3;
    uint32_t first_user = number_argument(arguments, "first_user", 1, INT32_MAX);
    Hold hold = choice_argument(arguments, "hold", HOLDS);
    Flavor flavor = choice_argument(arguments, "flavor", FLAVORS);
    bool has_tls = number_argument(arguments, "tls", 0, 1);
    bool has_own_addresses = number_argument(arguments, "own_addresses", 0, 1);
    clockid_t server_clock;
    if (clock_getcpuclockid(number_argument(arguments, "server_pid", 1, INT32_MAX), &server_clock))
        fail("no process has the id given as server_pid");

    size_t data_bytes = workload->sends_data ? settings.block_bytes : 0;
    raise_descriptor_limit();
    // Unseeded, every round would visit the same blocks and files in the same order.
    srandom(settings.run_stamp);
    Worker *workers = allocate(settings.client_count, sizeof *workers);
    for (uint32_t number = 0; number < settings.client_count; number++) {
        Worker *worker = &workers[number];
        worker->settings = &settings;
        worker->number = number;
        Security security = {.flavor = flavor, .user = first_user + number, .has_tls = has_tls};
        uint32_t host = has_own_addresses ? number + 1 : 0;
        start_client(&worker->client, port, host, security, depth, data_bytes, workload->takes_delegations);
        assign_jobs(worker);
        workload->prepare(worker);
    }

    if (hold == HOLD_BUSY)
        say_ready();
    double cpu_before = read_clock(server_clock);
    int stop_descriptor = hold == HOLD_BUSY ? STDIN_FILENO : -1;
    Tally tally = run_pipelines(workload, workers, settings.client_count, seconds, stop_descriptor);
    double cpu_seconds = read_clock(server_clock) - cpu_before;
    if (hold == HOLD_IDLE) {
        say_ready();
        while (getchar() != EOF)
            continue;
    }

    for (Worker *worker = workers; worker < workers + settings.client_count; worker++) {
        if (workload->finish)
            workload->finish(worker);
        stop_client(&worker->client);
    }
    print_result(&tally, cpu_seconds, workers, settings.client_count);
    return EXIT_SUCCESS;
}
