#include "workloads.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STAMP_BYTES = sizeof(uint64_t), FILE_NUMBER_SHIFT = 48 };

// Jobs

void assign_jobs(Worker *worker) {
    uint32_t count = worker->settings->jobs_per_client;
    worker->jobs = allocate(count, sizeof *worker->jobs);
    for (uint32_t index = 0; index < count; index++)
        worker->jobs[index].number = worker->number * count + index;
    for (uint32_t slot = 0; slot < worker->client.slot_count; slot++)
        worker->tasks[slot].job = &worker->jobs[slot % count];
}

static Job *jobs_end(const Worker *worker) { return worker->jobs + worker->settings->jobs_per_client; }

static uint32_t job_total(const Settings *settings) { return settings->client_count * settings->jobs_per_client; }

static void set_range(Job *job, const Settings *settings, uint64_t first, uint64_t count) {
    job->first = first;
    job->count = count;
    if (!settings->once)
        return;
    job->shuffled = allocate(count + 1, sizeof *job->shuffled);
    for (uint32_t index = 0; index < count; index++) {
        uint32_t other = random() % (index + 1);
        job->shuffled[index] = job->shuffled[other];
        job->shuffled[other] = index;
    }
}

static uint64_t pick_next(Job *job) { return job->first + job->issued++; }

static uint64_t pick_random(Job *job) {
    return job->shuffled ? job->first + job->shuffled[job->issued++] : (uint64_t)random();
}

// Reads and writes of large files

typedef struct {
    char text[NAME_MAX + 1];
} FileName;

static uint64_t block_count(const Settings *settings) { return settings->file_bytes / settings->block_bytes; }

static FileName large_file_name(const Settings *settings, const Job *job) {
    FileName name;
    if (settings->layout == LAYOUT_SEPARATE)
        snprintf(name.text, sizeof name.text, "%s.%u", settings->name, job->number);
    else
        snprintf(name.text, sizeof name.text, "%s", settings->name);
    return name;
}

static uint64_t stamp_of(const Settings *settings, const Task *task) {
    uint64_t file_number = settings->layout == LAYOUT_SEPARATE ? task->job->number : 0;
    return (file_number << FILE_NUMBER_SHIFT) + task->offset;
}

static void open_large_files(Worker *worker, OpenKind kind) {
    const Settings *settings = worker->settings;
    Client *client = &worker->client;
    worker->directory = look_up_path(client, settings->directory);
    uint64_t stagger = settings->layout == LAYOUT_STAGGERED ? block_count(settings) / job_total(settings) : 0;
    for (Job *job = worker->jobs; job < jobs_end(worker); job++) {
        FileName name = large_file_name(settings, job);
        Compound call = begin_call(client, 0, true);
        put_open(&call, &worker->directory, name.text, kind, client->id, job->number);
        Cursor reply = call_and_wait(client, &call);
        get_open(&reply, &job->file);
        set_range(job, settings, stagger * job->number, block_count(settings));
    }
}

static void open_to_read(Worker *worker) { open_large_files(worker, OPEN_READ); }

static void open_to_write(Worker *worker) { open_large_files(worker, OPEN_WRITE); }

static void close_large_files(Worker *worker) {
    for (Job *job = worker->jobs; job < jobs_end(worker); job++) {
        Compound call = begin_call(&worker->client, 0, true);
        put_close(&call, &job->file);
        call_and_wait(&worker->client, &call);
    }
}

static Task *move_to_block(Worker *worker, uint32_t slot, uint64_t (*pick)(Job *)) {
    Task *task = &worker->tasks[slot];
    task->offset = pick(task->job) % block_count(worker->settings) * worker->settings->block_bytes;
    return task;
}

static Compound read_block(Worker *worker, uint32_t slot, uint64_t (*pick)(Job *)) {
    Task *task = move_to_block(worker, slot, pick);
    Compound call = begin_call(&worker->client, slot, false);
    put_read(&call, &task->job->file, task->offset, worker->settings->block_bytes);
    return call;
}

static Compound read_next(Worker *worker, uint32_t slot) { return read_block(worker, slot, pick_next); }

static Compound read_random(Worker *worker, uint32_t slot) { return read_block(worker, slot, pick_random); }

// Looks only at the first and last block, to leave the processor to the server.
static void check_stamps(const uint8_t *data, uint32_t length, uint64_t first_stamp) {
    uint32_t last_block = length - STAMPED_BLOCK_BYTES;
    uint64_t last_stamp = first_stamp + last_block;
    if (memcmp(data, &first_stamp, STAMP_BYTES) || memcmp(data + last_block, &last_stamp, STAMP_BYTES))
        fail("a read gave wrong data where the stamp should be %" PRIu64, first_stamp);
}

// A server may not splice the data of a READ that another operation follows.
static Compound read_next_with_copy(Worker *worker, uint32_t slot) {
    Compound call = read_next(worker, slot);
    put_operation(&call, OP_GETFH);
    return call;
}

static uint32_t check_read(Worker *worker, Task *task, Cursor *reply) {
    uint32_t length = worker->settings->block_bytes;
    check_stamps(get_read(reply, length), length, stamp_of(worker->settings, task));
    return 1;
}

static Compound write_block(Worker *worker, uint32_t slot, uint64_t (*pick)(Job *)) {
    const Settings *settings = worker->settings;
    Task *task = move_to_block(worker, slot, pick);
    uint64_t stamp = stamp_of(settings, task) + settings->run_stamp;
    Compound call = begin_call(&worker->client, slot, false);
    uint8_t *data = put_write(&call, &task->job->file, task->offset, settings->block_bytes, settings->stability);
    memcpy(data + settings->block_bytes - STAMP_BYTES, &stamp, STAMP_BYTES);
    task->has_written = true;
    return call;
}

static Compound write_next(Worker *worker, uint32_t slot) { return write_block(worker, slot, pick_next); }

static Compound write_random(Worker *worker, uint32_t slot) { return write_block(worker, slot, pick_random); }

static uint32_t check_write(Worker *worker, Task *task, Cursor *reply) {
    get_write(reply, worker->settings->block_bytes, worker->settings->stability);
    return 1;
}

static Compound write_or_commit(Worker *worker, uint32_t slot) {
    Task *task = &worker->tasks[slot];
    if (task->step != STEP_COMMIT)
        return write_next(worker, slot);
    Compound call = begin_call(&worker->client, slot, false);
    put_commit(&call, &task->job->file);
    worker->commit_sent_at = now();
    return call;
}

// The slot that gets the last write's reply sends the COMMIT, as fsync() would.
static uint32_t check_write_or_commit(Worker *worker, Task *task, Cursor *reply) {
    if (task->step == STEP_COMMIT) {
        get_commit(reply);
        worker->commit_seconds = now() - worker->commit_sent_at;
        task->step = STEP_FIRST;
        return 0;
    }
    if (++task->job->answered == task->job->count)
        task->step = STEP_COMMIT;
    return check_write(worker, task, reply);
}

// Looks in the server's own file for the last write of each of the job's slots.
static void verify_writes(const Worker *worker, const Job *job) {
    const Settings *settings = worker->settings;
    FileName name = large_file_name(settings, job);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", settings->directory, name.text);
    int file = open(path, O_RDONLY);
    if (file < 0)
        fail("cannot open %s: %m", path);
    // Readahead would bring back pages that the server has dropped, and some benchmarks count those.
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    for (const Task *task = worker->tasks; task < worker->tasks + worker->client.slot_count; task++) {
        if (task->job != job || !task->has_written)
            continue;
        uint64_t stamp, place = task->offset + settings->block_bytes - STAMP_BYTES;
        if (pread(file, &stamp, STAMP_BYTES, place) != STAMP_BYTES ||
            stamp != stamp_of(settings, task) + settings->run_stamp)
            fail("the write at %" PRIu64 " is not in %s", task->offset, name.text);
    }
    close(file);
}

static void commit_verify_and_close(Worker *worker) {
    for (Job *job = worker->jobs; job < jobs_end(worker); job++) {
        Compound call = begin_call(&worker->client, 0, true);
        put_commit(&call, &job->file);
        call_and_wait(&worker->client, &call);
        verify_writes(worker, job);
    }
    close_large_files(worker);
}

// A directory of small files, each named and stamped with its number

// Jobs that run once share the files out.
static void find_small_files(Worker *worker) {
    const Settings *settings = worker->settings;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", settings->directory, settings->name);
    worker->directory = look_up_path(&worker->client, path);
    for (Job *job = worker->jobs; job < jobs_end(worker); job++) {
        uint64_t files = settings->small_files, first = files * job->number / job_total(settings);
        set_range(job, settings, first, files * (job->number + 1) / job_total(settings) - first);
    }
}

// A server records a client on disk at its first OPEN, which is set-up and not to be timed.
static void find_and_open_one(Worker *worker) {
    find_small_files(worker);
    OpenFile file;
    Compound call = begin_call(&worker->client, 0, true);
    put_open(&call, &worker->directory, "0", OPEN_READ, worker->client.id, 0);
    Cursor reply = call_and_wait(&worker->client, &call);
    get_open(&reply, &file);
    call = begin_call(&worker->client, 0, true);
    put_close(&call, &file);
    call_and_wait(&worker->client, &call);
}

static FileName choose_small_file(Worker *worker, Task *task) {
    FileName name;
    task->file_number = pick_random(task->job) % worker->settings->small_files;
    snprintf(name.text, sizeof name.text, "%u", task->file_number);
    return name;
}

static Compound stat_random(Worker *worker, uint32_t slot) {
    FileName name = choose_small_file(worker, &worker->tasks[slot]);
    Compound call = begin_call(&worker->client, slot, false);
    put_handle(&call, &worker->directory);
    put_lookup(&call, name.text);
    put_operation(&call, OP_GETFH);
    put_stat(&call);
    return call;
}

static uint32_t check_stat(Worker *worker, Task *task, Cursor *reply) {
    expect_result(reply, OP_PUTFH);
    expect_result(reply, OP_LOOKUP);
    get_handle(reply, &task->file.handle);
    if (get_stat(reply) != worker->settings->block_bytes)
        fail("the file %u has the wrong size", task->file_number);
    return 1;
}

static Compound small_file_step(Worker *worker, uint32_t slot, OpenKind kind) {
    Task *task = &worker->tasks[slot];
    // Linux has the replies to OPEN and CLOSE cached.
    Compound call = begin_call(&worker->client, slot, task->step != STEP_READ);
    if (task->step == STEP_FIRST) {
        FileName name = choose_small_file(worker, task);
        put_open(&call, &worker->directory, name.text, kind, worker->client.id, slot);
    } else if (task->step == STEP_READ) {
        put_read(&call, &task->file, 0, worker->settings->block_bytes);
    } else {
        put_close(&call, &task->file);
    }
    return call;
}

static Compound open_read_or_close(Worker *worker, uint32_t slot) { return small_file_step(worker, slot, OPEN_READ); }

static Compound with_delegation(Worker *worker, uint32_t slot) { return small_file_step(worker, slot, OPEN_DELEGATED); }

static uint32_t check_open_read_or_close(Worker *worker, Task *task, Cursor *reply) {
    if (task->step == STEP_FIRST) {
        get_open(reply, &task->file);
        task->step = STEP_READ;
        return 0;
    }
    if (task->step == STEP_READ) {
        uint32_t length = worker->settings->block_bytes;
        check_stamps(get_read(reply, length), length, task->file_number);
        task->step = STEP_CLOSE;
        return 0;
    }
    task->step = STEP_FIRST;
    return 1;
}

static Compound list_more(Worker *worker, uint32_t slot) {
    Compound call = begin_call(&worker->client, slot, false);
    put_readdir(&call, &worker->directory, &worker->tasks[slot].position);
    return call;
}

static uint32_t check_listing(Worker *worker, Task *task, Cursor *reply) {
    bool at_end;
    uint32_t entries = get_readdir(reply, &task->position, worker->settings->block_bytes, &at_end);
    task->listed += entries;
    if (at_end) {
        if (task->listed != worker->settings->small_files)
            fail("a listing has %u entries, not %u", task->listed, worker->settings->small_files);
        *task = (Task){.job = task->job};
    }
    return entries;
}

// A file's life as tar and rm give it: create, one stable write, set its time, close, remove

// Each client has a directory of its own, beside the small files.
static void make_own_directory(Worker *worker) {
    find_and_open_one(worker);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/created-%u", worker->settings->directory, worker->number);
    if ((mkdir(path, 0) && errno != EEXIST) || chmod(path, 0777))
        fail("cannot make %s: %m", path);
    worker->directory = look_up_path(&worker->client, path);
}

static Compound life_step(Worker *worker, uint32_t slot) {
    static uint32_t serial;
    Task *task = &worker->tasks[slot];
    FileName name;
    if (task->step == STEP_FIRST)
        task->file_number = ++serial;
    snprintf(name.text, sizeof name.text, "%u", task->file_number);
    Compound call = begin_call(&worker->client, slot, task->step != STEP_WRITE);
    if (task->step == STEP_FIRST)
        put_open(&call, &worker->directory, name.text, OPEN_NEW, worker->client.id, slot);
    else if (task->step == STEP_WRITE)
        put_write(&call, &task->file, 0, worker->settings->block_bytes, FILE_SYNC);
    else if (task->step == STEP_SET_TIME)
        put_set_time(&call, &task->file);
    else if (task->step == STEP_CLOSE)
        put_close(&call, &task->file);
    else
        put_remove(&call, &worker->directory, name.text);
    return call;
}

static uint32_t check_life_step(Worker *worker, Task *task, Cursor *reply) {
    if (task->step == STEP_FIRST)
        get_open(reply, &task->file);
    else if (task->step == STEP_WRITE)
        get_write(reply, worker->settings->block_bytes, FILE_SYNC);
    task->step = task->step == STEP_FIRST ? STEP_WRITE : task->step == STEP_REMOVE ? STEP_FIRST : task->step + 1;
    return task->step == STEP_FIRST;
}

static const Workload WORKLOADS[] = {
    {"read", false, open_to_read, read_next, check_read, close_large_files, false},
    {"copyread", false, open_to_read, read_next_with_copy, check_read, close_large_files, false},
    {"randread", false, open_to_read, read_random, check_read, close_large_files, false},
    {"write", true, open_to_write, write_next, check_write, commit_verify_and_close, false},
    {"randwrite", true, open_to_write, write_random, check_write, commit_verify_and_close, false},
    {"checkpoint", true, open_to_write, write_or_commit, check_write_or_commit, commit_verify_and_close, false},
    {"stat", false, find_small_files, stat_random, check_stat, NULL, false},
    {"smallfiles", false, find_and_open_one, open_read_or_close, check_open_read_or_close, NULL, false},
    {"delegated", false, find_and_open_one, with_delegation, check_open_read_or_close, NULL, true},
    {"create", true, make_own_directory, life_step, check_life_step, NULL, false},
    {"list", false, find_small_files, list_more, check_listing, NULL, false},
};

const Workload *find_workload(const char *name) {
    for (size_t index = 0; index < sizeof WORKLOADS / sizeof *WORKLOADS; index++)
        if (!strcmp(WORKLOADS[index].name, name))
            return &WORKLOADS[index];
    fail("there is no workload called %s", name);
}
