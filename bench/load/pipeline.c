#include "pipeline.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

enum { RECEIVE_BYTES = 128 << 10, STALL_SECONDS = 120 };

// The traffic of one worker.
typedef struct {
    Worker *worker;
    uint32_t in_flight;
    double issued_at[MAX_SLOTS];
    struct iovec unsent[MAX_SLOTS];
    uint32_t unsent_count;
    size_t received_bytes;
} Pipeline;

typedef struct {
    const Workload *workload;
    double deadline;
    Tally tally;
} Run;

static void issue(Run *run, Pipeline *pipeline, uint32_t slot, double time) {
    Compound call = run->workload->make_call(pipeline->worker, slot);
    pipeline->unsent[pipeline->unsent_count++] = (struct iovec){call.start, end_compound(&call)};
    pipeline->issued_at[slot] = time;
    pipeline->in_flight++;
}

static void complete(Run *run, Pipeline *pipeline, Cursor reply) {
    uint32_t slot = begin_reply(&pipeline->worker->client, &reply);
    Task *task = &pipeline->worker->tasks[slot];
    uint32_t operations = run->workload->check_reply(pipeline->worker, task, &reply);
    double time = now();
    run->tally.operations += operations;
    if (time < run->deadline)
        pipeline->worker->operations += operations;
    uint64_t latency = (time - pipeline->issued_at[slot]) * 1e6;
    run->tally.calls_by_microseconds[latency < MAX_LATENCY_MICROSECONDS ? latency : MAX_LATENCY_MICROSECONDS]++;
    run->tally.calls++;
    pipeline->in_flight--;
    if (task->step != STEP_FIRST || (time < run->deadline && has_work(pipeline->worker, slot)))
        issue(run, pipeline, slot, time);
}

// Sends, in one system call, as much as the socket will take.
static void send_calls(Pipeline *pipeline) {
    SSL *tls = pipeline->worker->client.tls;
    if (tls) {
        for (uint32_t index = 0; index < pipeline->unsent_count; index++)
            send_encrypted(tls, pipeline->unsent[index].iov_base, pipeline->unsent[index].iov_len);
        pipeline->unsent_count = 0;
    }
    if (!pipeline->unsent_count)
        return;
    struct msghdr message = {.msg_iov = pipeline->unsent, .msg_iovlen = pipeline->unsent_count};
    ssize_t sent = sendmsg(pipeline->worker->client.socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) {
        if (errno != EAGAIN)
            fail("cannot send: %m");
        return;
    }
    struct iovec *first = pipeline->unsent;
    for (; pipeline->unsent_count && (size_t)sent >= first->iov_len; first++, pipeline->unsent_count--)
        sent -= first->iov_len;
    if (pipeline->unsent_count) {
        *first = (struct iovec){(uint8_t *)first->iov_base + sent, first->iov_len - sent};
        memmove(pipeline->unsent, first, pipeline->unsent_count * sizeof *first);
    }
}

static void receive_replies(Run *run, Pipeline *pipeline) {
    Client *client = &pipeline->worker->client;
    // A large record is read to its exact end, so that the next one never has to be moved.
    size_t wanted = RECEIVE_BYTES;
    bool is_large = pipeline->received_bytes >= RECORD_MARK_BYTES && record_length(client->input) > RECEIVE_BYTES;
    if (is_large)
        wanted = RECORD_MARK_BYTES + record_length(client->input) - pipeline->received_bytes;
    uint8_t *target = client->input + pipeline->received_bytes;
    ssize_t received = client->tls ? (ssize_t)receive_decrypted(client->tls, target, is_large ? wanted : 1, wanted)
                                   : recv(client->socket, target, wanted, MSG_DONTWAIT);
    if (received == 0)
        fail("the server closed the connection");
    if (received < 0) {
        if (errno != EAGAIN)
            fail("cannot receive: %m");
        return;
    }
    uint8_t *record = client->input, *end = record + pipeline->received_bytes + received;
    while (end - record >= RECORD_MARK_BYTES) {
        uint8_t *body = record + RECORD_MARK_BYTES;
        size_t length = record_length(record);
        if ((size_t)(end - body) < length)
            break;
        record = body + length;
        if (!is_callback((Cursor){body, record}))
            complete(run, pipeline, (Cursor){body, record});
    }
    pipeline->received_bytes = end - record;
    if (record != client->input)
        memmove(client->input, record, pipeline->received_bytes);
    if (client->tls && SSL_pending(client->tls))
        receive_replies(run, pipeline);
}

// Sends what it can and says what to wait for. Returns the number of calls in flight.
// Whoever sends first is the likeliest to have a reply by the next poll, so that is left to chance.
static uint32_t send_and_watch(Pipeline *pipelines, struct pollfd *watched, uint32_t count) {
    uint32_t in_flight = 0, first = random() % count;
    for (uint32_t step = 0; step < count; step++) {
        uint32_t index = (first + step) % count;
        Pipeline *pipeline = &pipelines[index];
        send_calls(pipeline);
        watched[index].fd = pipeline->worker->client.socket;
        watched[index].events = pipeline->unsent_count ? POLLIN | POLLOUT : POLLIN;
        in_flight += pipeline->in_flight;
    }
    return in_flight;
}

Tally run_pipelines(const Workload *workload, Worker *workers, uint32_t count, double seconds, int stop_descriptor) {
    Pipeline *pipelines = allocate(count, sizeof *pipelines);
    struct pollfd *watched = allocate(count + 1, sizeof *watched), *stop = &watched[count];
    *stop = (struct pollfd){.fd = stop_descriptor, .events = POLLIN};
    Tally empty = {.calls_by_microseconds = allocate(MAX_LATENCY_MICROSECONDS + 1, sizeof(uint32_t))};
    double start = now();
    Run run = {workload, start + seconds, empty};
    for (uint32_t index = 0; index < count; index++) {
        pipelines[index].worker = &workers[index];
        for (uint32_t slot = 0; slot < workers[index].client.slot_count; slot++)
            if (has_work(&workers[index], slot))
                issue(&run, &pipelines[index], slot, start);
    }
    while (send_and_watch(pipelines, watched, count)) {
        int ready = poll(watched, count + 1, STALL_SECONDS * 1000);
        if (ready < 0)
            fail("cannot wait for replies: %m");
        if (ready == 0)
            fail("no reply in %d seconds", STALL_SECONDS);
        if (stop->revents) {
            run.deadline = now();
            stop->fd = -1;
        }
        for (uint32_t index = 0; index < count; index++)
            if (watched[index].revents & ~POLLOUT)
                receive_replies(&run, &pipelines[index]);
    }
    run.tally.seconds = now() - start;
    return run.tally;
}

uint32_t latency_percentile(const Tally *tally, double share) {
    uint32_t microseconds = 0;
    uint64_t answered = tally->calls_by_microseconds[0];
    while (answered < tally->calls * share)
        answered += tally->calls_by_microseconds[++microseconds];
    return microseconds;
}
