/* Uses the loader as its arguments say, and prints each answer:
 *
 *   open PATH | open-global PATH   later lookups `in` it use that handle
 *   close | init                   dlclose that handle, or call its cuInit
 *   default NAME | next NAME | self NAME | in NAME
 *   ask FUNCTION NAME              FUNCTION, from the last library opened or a preloaded one, looks
 *   ask-driver                     what the last library's cuGetProcAddress gives
 *   census                         threads, signal handlers and descriptors
 */
#include "where.h"

#include <fcntl.h>
#include <stdlib.h>

static void report(const char *name, void *answer) {
    /* glibc starts the message with the file that asked. */
    const char *error = dlerror(), *cause = error ? strstr(error, "undefined symbol") : NULL;
    printf("%s [%s] ", name, cause ?: error ?: "");
    printf("[%s] ", dlerror() ?: "");
    print_where(answer);
}

static void census(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strstr(line, "Threads:") || strstr(line, "SigCgt:") || strstr(line, "SigBlk:"))
            fputs(line, stdout);
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0)
            printf("descriptor %d\n", descriptor);
}

/* Prints the path of the file whose own cuInit comes from its cuGetProcAddress, and whether that
 * agrees with dlsym about a hooked function. */
static void ask_driver(void *handle) {
    int (*look_up)(const char *, void **, int, long, int *) = dlsym(handle, "cuGetProcAddress_v2");
    void *start = NULL, *allocate = NULL;
    Dl_info place = {0};
    look_up("cuInit", &start, 2000, 0, NULL);
    look_up("cuMemAlloc", &allocate, 3020, 0, NULL);
    dladdr(start, &place);
    printf("%s %d\n", place.dli_fname, allocate == dlsym(handle, "cuMemAlloc_v2"));
}

int main(int count, char **words) {
    void *handle = RTLD_DEFAULT, *self = dlopen(NULL, RTLD_LAZY);
    for (char **word = words + 1; word < words + count; word++) {
        const char *verb = *word;
        if (!strcmp(verb, "census")) {
            census();
        } else if (!strncmp(verb, "open", 4)) {
            if (!(handle = dlopen(*++word, RTLD_NOW | (verb[4] ? RTLD_GLOBAL : RTLD_LOCAL))))
                return fprintf(stderr, "%s\n", dlerror()), 1;
        } else if (!strcmp(verb, "close")) {
            dlclose(handle);
        } else if (!strcmp(verb, "init")) {
            ((int (*)(unsigned))dlsym(handle, "cuInit"))(0);
        } else if (!strcmp(verb, "ask-driver")) {
            ask_driver(handle);
        } else if (!strcmp(verb, "ask")) {
            void *(*ask)(const char *) = dlsym(handle, *++word);
            const char *name = *++word;
            report(name, ask(name));
        } else {
            void *scope = *verb == 'd' ? RTLD_DEFAULT : *verb == 'n' ? RTLD_NEXT : handle;
            const char *name = *++word;
            report(name, dlsym(*verb == 's' ? self : scope, name));
        }
    }
    return 0;
}
