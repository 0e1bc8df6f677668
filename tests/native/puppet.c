/* A CUDA process that makes whatever calls a test sends it. Each of its threads and children
 * connects to the test's socket and takes its own orders.
 *
 * An order is a line: a function's name, then numbers and xHEX buffers. The reply is the result,
 * then the buffers as the call left them. Every driver function takes integers and pointers only.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 14 };
typedef uint64_t word;
typedef int any_function(word, word, word, word, word, word, word, word, word, word, word, word,
                         word, word);

static char **command_line;
static void *serve(void *);

static __thread void *chosen_driver;
static pthread_t newest_thread;

/* A name that starts with ! is looked up behind the library's back. */
static any_function *find(const char *name) {
    void *(*look_up)(void *, const char *) = dlsym;
    if (*name == '!') {
        void *loader = dlopen("libdl.so.2", RTLD_NOW);
        look_up = dlvsym(loader, "dlsym", "GLIBC_2.34") ?: dlvsym(loader, "dlsym", "GLIBC_2.2.5");
        name++;
    }
    const char *library = !strncmp(name, "cu", 2)     ? "libcuda.so.1"
                          : !strncmp(name, "nvml", 4) ? "libnvidia-ml.so.1"
                                                      : "libc.so.6";
    bool is_chosen = chosen_driver && !strncmp(name, "cu", 2);
    void *function = look_up(is_chosen ? chosen_driver : dlopen(library, RTLD_NOW), name);
    if (!function)
        fprintf(stderr, "puppet: no function %s\n", name), _exit(3);
    return (any_function *)function;
}

static void churn(size_t bytes) {
    int (*allocate)(word *, size_t) = (void *)find("cuMemAlloc_v2");
    int (*release)(word) = (void *)find("cuMemFree_v2");
    for (word address;;)
        if (!allocate(&address, bytes))
            release(address);
}

static void call(char *line, FILE *replies) {
    char *rest, *name = strtok_r(line, " \n", &rest);
    word a[MOST_ARGUMENTS] = {0};
    size_t sizes[MOST_ARGUMENTS] = {0};
    int count = 0;
    for (char *text; (text = strtok_r(NULL, " \n", &rest)); count++) {
        if (*text != 'x') {
            a[count] = strtoull(text, NULL, 10);
            continue;
        }
        unsigned char *buffer = malloc(sizes[count] = strlen(++text) / 2);
        for (size_t i = 0; i < sizes[count]; i++)
            buffer[i] = (unsigned char)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
        a[count] = (word)buffer;
    }
    fprintf(replies, "%d",
            find(name)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11],
                       a[12], a[13]));
    for (int i = 0; i < count; i++) {
        for (size_t at = 0; at < sizes[i]; at++)
            fprintf(replies, at ? "%02x" : " %02x", ((unsigned char *)a[i])[at]);
        if (sizes[i])
            free((void *)a[i]);
    }
    fputc('\n', replies);
    fflush(replies);
}

static void *serve(void *unused) {
    struct sockaddr_un test = {.sun_family = AF_UNIX};
    strcpy(test.sun_path + 1, command_line[1]);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(connection, (struct sockaddr *)&test, 3 + strlen(command_line[1])))
        _exit(2);
    FILE *orders = fdopen(connection, "r"), *replies = fdopen(connection, "w");

    char line[4096];
    while (fgets(line, sizeof line, orders)) {
        if (!strcmp(line, "thread\n")) {
            pthread_create(&newest_thread, NULL, serve, NULL);
        } else if (!strcmp(line, "cancel\n")) {
            pthread_cancel(newest_thread);
            pthread_join(newest_thread, NULL);
        } else if (!strncmp(line, "load ", 5)) {
            chosen_driver = dlopen(strtok(line + 5, "\n"), RTLD_NOW);
        } else if (!strcmp(line, "unload\n")) {
            dlclose(chosen_driver);
        } else if (!strncmp(line, "churn ", 6)) {
            churn(strtoull(line + 6, NULL, 10));
        } else if (!strcmp(line, "fork\n")) {
            if (!fork())
                return close(connection), serve(NULL);
        } else if (!strcmp(line, "exec\n")) {
            execv(command_line[0], command_line);
        } else if (!strcmp(line, "close-all\n")) {
            for (int file = 3; file < 1024; file++)
                if (file != connection)
                    close(file);
        } else {
            call(line, replies);
        }
    }
    return unused;
}

int main(int count, char **arguments) {
    (void)count;
    command_line = arguments;
    signal(SIGCHLD, SIG_IGN);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* so that a sibling can take a descriptor */
    serve(NULL);
}
