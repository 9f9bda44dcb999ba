#include "workloads.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SMALL_FILE_BYTES = STAMPED_BLOCK_BYTES, STAMP_BYTES = sizeof(uint64_t) };

// Reads and writes of one large file

static uint64_t block_count(const Settings *settings) { return settings->file_bytes / settings->block_bytes; }

static void open_large_file(Worker *worker, const char *name, ShareAccess access) {
    Client *client = &worker->client;
    worker->folder = look_up_path(client, worker->settings->folder);
    Compound call = begin_call(client, 0, true);
    put_open(&call, &worker->folder, name, access, client->id, 0);
    Cursor reply = call_and_wait(client, &call);
    get_open(&reply, &worker->file);
    worker->next_block = block_count(worker->settings) / worker->settings->client_count * worker->number;
}

static void open_data(Worker *worker) { open_large_file(worker, "data", SHARE_READ); }

static void open_scratch(Worker *worker) { open_large_file(worker, "scratch", SHARE_WRITE); }

static void close_large_file(Worker *worker) {
    Compound call = begin_call(&worker->client, 0, true);
    put_close(&call, &worker->file);
    call_and_wait(&worker->client, &call);
}

static uint64_t move_to_block(Worker *worker, uint32_t slot, uint64_t block) {
    return worker->tasks[slot].offset = block % block_count(worker->settings) * worker->settings->block_bytes;
}

static Compound read_block(Worker *worker, uint32_t slot, uint64_t block) {
    Compound call = begin_call(&worker->client, slot, false);
    put_read(&call, &worker->file, move_to_block(worker, slot, block), worker->settings->block_bytes);
    return call;
}

static Compound read_next(Worker *worker, uint32_t slot) {
    return read_block(worker, slot, worker->next_block++);
}

static Compound read_random(Worker *worker, uint32_t slot) { return read_block(worker, slot, random()); }

// Looks only at the first and last block, to leave the processor to the server.
static void check_stamps(const uint8_t *data, uint32_t length, uint64_t first_stamp) {
    uint32_t last_block = length - STAMPED_BLOCK_BYTES;
    uint64_t last_stamp = first_stamp + last_block;
    if (memcmp(data, &first_stamp, STAMP_BYTES) || memcmp(data + last_block, &last_stamp, STAMP_BYTES))
        fail("a read gave wrong data where the stamp should be %" PRIu64, first_stamp);
}

static uint32_t check_read(Worker *worker, Task *task, Cursor *reply) {
    uint32_t length = worker->settings->block_bytes;
    check_stamps(get_read(reply, length), length, task->offset);
    return 1;
}

static Compound write_block(Worker *worker, uint32_t slot, uint64_t block) {
    uint32_t length = worker->settings->block_bytes;
    uint64_t offset = move_to_block(worker, slot, block), stamp = offset + worker->settings->run_stamp;
    Compound call = begin_call(&worker->client, slot, false);
    uint8_t *data = put_write(&call, &worker->file, offset, length);
    memcpy(data + length - STAMP_BYTES, &stamp, STAMP_BYTES);
    return call;
}

static Compound write_next(Worker *worker, uint32_t slot) {
    return write_block(worker, slot, worker->next_block++);
}

static Compound write_random(Worker *worker, uint32_t slot) { return write_block(worker, slot, random()); }

static uint32_t check_write(Worker *worker, Task *task, Cursor *reply) {
    get_write(reply, worker->settings->block_bytes);
    return 1;
}

// Commits, then looks in the server's own file for the last write of every slot.
static void verify_and_close_scratch(Worker *worker) {
    const Settings *settings = worker->settings;
    Compound call = begin_call(&worker->client, 0, true);
    put_commit(&call, &worker->file);
    call_and_wait(&worker->client, &call);

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/scratch", settings->folder);
    int file = open(path, O_RDONLY);
    if (file < 0)
        fail("cannot open %s: %m", path);
    for (Task *task = worker->tasks; task < worker->tasks + worker->client.slot_count; task++) {
        uint64_t stamp, place = task->offset + settings->block_bytes - STAMP_BYTES;
        if (pread(file, &stamp, STAMP_BYTES, place) != STAMP_BYTES ||
            stamp != task->offset + settings->run_stamp)
            fail("the write at %" PRIu64 " is not in the file", task->offset);
    }
    close(file);
    close_large_file(worker);
}

// A folder of small files, each named and stamped with its number

typedef struct {
    char text[sizeof "4294967295"];
} FileName;

static void find_small_files(Worker *worker) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/small", worker->settings->folder);
    worker->folder = look_up_path(&worker->client, path);
}

static FileName choose_small_file(Worker *worker, Task *task) {
    FileName name;
    task->file_number = random() % worker->settings->small_files;
    snprintf(name.text, sizeof name.text, "%u", task->file_number);
    return name;
}

static Compound stat_random(Worker *worker, uint32_t slot) {
    FileName name = choose_small_file(worker, &worker->tasks[slot]);
    Compound call = begin_call(&worker->client, slot, false);
    put_handle(&call, &worker->folder);
    put_lookup(&call, name.text);
    put_operation(&call, OP_GETFH);
    put_stat(&call);
    return call;
}

static uint32_t check_stat(Worker *worker, Task *task, Cursor *reply) {
    expect_result(reply, OP_PUTFH);
    expect_result(reply, OP_LOOKUP);
    get_handle(reply, &task->file.handle);
    if (get_stat(reply) != SMALL_FILE_BYTES)
        fail("small/%u has the wrong size", task->file_number);
    return 1;
}

static Compound open_read_or_close(Worker *worker, uint32_t slot) {
    Task *task = &worker->tasks[slot];
    // Linux has the replies to OPEN and CLOSE cached.
    Compound call = begin_call(&worker->client, slot, task->step != STEP_READ);
    if (task->step == STEP_OPEN) {
        FileName name = choose_small_file(worker, task);
        put_open(&call, &worker->folder, name.text, SHARE_READ, worker->client.id, slot);
    } else if (task->step == STEP_READ) {
        put_read(&call, &task->file, 0, SMALL_FILE_BYTES);
    } else {
        put_close(&call, &task->file);
    }
    return call;
}

static uint32_t check_open_read_or_close(Worker *worker, Task *task, Cursor *reply) {
    if (task->step == STEP_OPEN) {
        get_open(reply, &task->file);
        task->step = STEP_READ;
        return 0;
    }
    if (task->step == STEP_READ) {
        check_stamps(get_read(reply, SMALL_FILE_BYTES), SMALL_FILE_BYTES, task->file_number);
        task->step = STEP_CLOSE;
        return 0;
    }
    task->step = STEP_OPEN;
    return 1;
}

static Compound list_more(Worker *worker, uint32_t slot) {
    Compound call = begin_call(&worker->client, slot, false);
    put_readdir(&call, &worker->folder, &worker->tasks[slot].position);
    return call;
}

static uint32_t check_listing(Worker *worker, Task *task, Cursor *reply) {
    bool at_end;
    uint32_t entries = get_readdir(reply, &task->position, SMALL_FILE_BYTES, &at_end);
    task->listed += entries;
    if (at_end) {
        if (task->listed != worker->settings->small_files)
            fail("a listing has %u entries, not %u", task->listed, worker->settings->small_files);
        *task = (Task){0};
    }
    return entries;
}

static const Workload WORKLOADS[] = {
    {"read", open_data, read_next, check_read, close_large_file},
    {"randread", open_data, read_random, check_read, close_large_file},
    {"write", open_scratch, write_next, check_write, verify_and_close_scratch},
    {"randwrite", open_scratch, write_random, check_write, verify_and_close_scratch},
    {"stat", find_small_files, stat_random, check_stat, NULL},
    {"smallfiles", find_small_files, open_read_or_close, check_open_read_or_close, NULL},
    {"list", find_small_files, list_more, check_listing, NULL},
};

const Workload *find_workload(const char *name) {
    for (size_t index = 0; index < sizeof WORKLOADS / sizeof *WORKLOADS; index++)
        if (!strcmp(WORKLOADS[index].name, name))
            return &WORKLOADS[index];
    fail("there is no workload called %s", name);
}
