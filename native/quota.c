#include "quota.h"

#include "text.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { VERSION = 1, LONGEST_FILE = 4096, WAIT_SECONDS = 60, LOOK_EVERY_MS = 10 };

static bool parse_gpu(struct text *text, struct gpu_quota *gpu) {
    return text_word(text, gpu->uuid, sizeof gpu->uuid) && text_skip(text, " limit ") &&
           text_number(text, &gpu->request) && text_skip(text, " context ") &&
           text_number(text, &gpu->context_estimate) && text_skip(text, "\n");
}

static bool parse_body(struct text *text, struct quota *quota) {
    quota->audit = text_skip(text, "mode audit\n");
    if (!quota->audit && !text_skip(text, "mode enforce\n"))
        return false;
    while (quota->gpu_count < GPUFENCE_MAX_GPUS && text_skip(text, "gpu ")) {
        struct gpu_quota *gpu = &quota->gpus[quota->gpu_count];
        if (!parse_gpu(text, gpu) || quota_find(quota, gpu->uuid) >= 0)
            return false;
        quota->gpu_count++;
    }
    return text_rest_is(text, "end\n");
}

static enum fault parse(struct text text, struct quota *quota) {
    uint64_t version;
    if (!text_skip(&text, "gpufence-quota ") || !text_number(&text, &version) ||
        !text_skip(&text, "\n"))
        return IS_DAMAGED;
    if (version > VERSION)
        return IS_NEWER;
    return version == VERSION && parse_body(&text, quota) ? NO_FAULT : IS_DAMAGED;
}

static int open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) >= sizeof path)
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* When the file was last written, or -1 if it is not there. */
static time_t written_at(const char *folder, const char *name) {
    int file = open_in(folder, name);
    if (file < 0)
        return -1;
    time_t written = status_of(file).st_mtime;
    close(file);
    return written;
}

bool quota_await(const char *folder) {
    uint64_t deadline = now_ms() + WAIT_SECONDS * 1000; /* should the clock be set back */
    time_t marked;
    while ((marked = written_at(folder, "pending")) >= 0 && written_at(folder, "quota") < 0) {
        if (time(NULL) - marked >= WAIT_SECONDS || now_ms() >= deadline)
            return false;
        poll(NULL, 0, LOOK_EVERY_MS);
    }
    return true;
}

enum fault quota_read(const char *folder, struct quota *quota) {
    char contents[LONGEST_FILE]; /* a sound file is far shorter, so a cut one is never sound */
    int file = open_in(folder, "quota");
    if (file < 0)
        return fault_of(errno);
    ssize_t length = read(file, contents, sizeof contents);
    close(file);
    if (length < 0)
        return IS_DAMAGED;

    struct quota parsed = {0};
    enum fault fault = parse((struct text){contents, contents + length}, &parsed);
    if (!fault)
        *quota = parsed;
    return fault;
}

int quota_find(const struct quota *quota, const char *uuid) {
    for (int gpu = 0; gpu < quota->gpu_count; gpu++)
        if (!strcmp(quota->gpus[gpu].uuid, uuid))
            return gpu;
    return -1;
}
