#include "agent.h"

#include "pod.h"
#include "text.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static bool connect_to_agent(int connection) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = -1;
    size_t room = sizeof address.sun_path;
    if ((size_t)snprintf(address.sun_path, room, "%s/agent/socket", pod.folder) >= room) {
        folder = open(pod.folder, O_PATH | O_CLOEXEC);
        snprintf(address.sun_path, room, "/proc/self/fd/%d/agent/socket", folder);
    }
    bool connected = !connect(connection, (struct sockaddr *)&address, sizeof address);
    if (folder >= 0)
        close(folder);
    return connected;
}

bool agent_ask(struct question *question, const char *uuid) {
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection < 0)
        return false;
    char line[64];
    int length = snprintf(line, sizeof line, "1 used %s\n", uuid);
    if (connect_to_agent(connection) && send(connection, line, length, MSG_NOSIGNAL) == length) {
        *question = (struct question){connection, status_of(connection).st_ino};
        return true;
    }
    close(connection);
    return false;
}

bool agent_await(const struct question *question, uint64_t deadline_us, uint64_t *used) {
    *used = 0;
    struct stat status = status_of(question->connection);
    if (!S_ISSOCK(status.st_mode) || status.st_ino != question->inode)
        return true;
    struct pollfd wanted = {.fd = question->connection, .events = POLLIN};
    int ready;
    do
        ready = poll(&wanted, 1, (int)((minus(deadline_us, now_us()) + 999) / 1000));
    while (ready < 0 && errno == EINTR);
    if (!ready)
        return false;

    char answer[32];
    ssize_t received = recv(question->connection, answer, sizeof answer, 0);
    close(question->connection);
    struct text text = {answer, answer + (received > 0 ? received : 0)};
    if (!text_number(&text, used) || !text_rest_is(&text, "\n"))
        *used = 0;
    return true;
}
