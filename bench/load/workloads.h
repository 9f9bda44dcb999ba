// What each workload sends, and how it checks the answers. bench/share.py lays out the files.
#pragma once

#include "client.h"

enum { STAMPED_BLOCK_BYTES = 4096 };

typedef struct {
    const char *folder;  // the same path here and on the server
    uint64_t file_bytes;
    uint32_t small_files, block_bytes, client_count;
    uint64_t run_stamp;  // tells this run's writes from earlier ones
} Settings;

typedef enum { STEP_OPEN, STEP_READ, STEP_CLOSE } Step;

// What one slot is doing.
typedef struct {
    uint64_t offset;
    uint32_t file_number, listed;
    Step step;  // a run may end only at STEP_OPEN, so that no file is left open
    OpenFile file;
    ListPosition position;
} Task;

// One client's part in a workload.
typedef struct {
    const Settings *settings;
    uint32_t number;
    Client client;
    Handle folder;
    OpenFile file;
    uint64_t next_block;
    Task tasks[MAX_SLOTS];
} Worker;

typedef struct {
    const char *name;
    void (*prepare)(Worker *worker);
    Compound (*make_call)(Worker *worker, uint32_t slot);
    // Returns the number of operations that the reply completes.
    uint32_t (*check_reply)(Worker *worker, Task *task, Cursor *reply);
    void (*finish)(Worker *worker);  // may be NULL
} Workload;

const Workload *find_workload(const char *name);
