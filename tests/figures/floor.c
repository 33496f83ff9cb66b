/* The least that a durable agent does in a round: one request, one synced append and one shell.
 * It parses no reply. Usage: floor PORT SHELL COMMAND. It runs until the model's reply has no call. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static char history[1 << 20];
static size_t history_length;

static void require(int holds, const char *what) {
    if (!holds) err(1, "%s", what);
}

static void remember(const char *text) {
    size_t length = strlen(text);
    require(history_length + length <= sizeof history, "the history is full");
    memcpy(history + history_length, text, length);
    history_length += length;
}

static int connect_to(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int model = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    require(connect(model, (struct sockaddr *)&address, sizeof address) == 0, "connect");
    require(setsockopt(model, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
    return model;
}

/* Sends the whole history, and returns the length of the reply. */
static size_t ask(int model, char *reply, size_t room) {
    static const char end[] = "[DONE]\n\n";
    char head[128];
    size_t head_length = snprintf(head, sizeof head,
                                  "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %zu\r\n\r\n",
                                  history_length + 2);
    struct iovec parts[] = {{head, head_length}, {history, history_length}, {"]}", 2}};
    require(writev(model, parts, 3) == (ssize_t)(head_length + history_length + 2), "send");
    size_t length = 0;
    do {
        ssize_t count = read(model, reply + length, room - length - 1);
        require(count > 0, "receive");
        length += count;
        reply[length] = '\0';
    } while (!strstr(reply, end));
    return length;
}

/* Adds the command's output to the history. Of all that JSON escapes, it has only newlines. */
static void run(char *shell, char *command) {
    int ends[2], status;
    pid_t child;
    posix_spawn_file_actions_t actions;
    require(pipe2(ends, O_CLOEXEC) == 0, "pipe");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    char *arguments[] = {shell, "-c", command, NULL};
    require(posix_spawnp(&child, shell, &actions, NULL, arguments, environ) == 0, "spawn");
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    char output[4096];
    for (ssize_t count; (count = read(ends[0], output, sizeof output)) > 0;)
        for (ssize_t at = 0; at < count; at++)
            remember(output[at] == '\n' ? "\\n" : (char[]){output[at], '\0'});
    close(ends[0]);
    require(waitpid(child, &status, 0) == child && status == 0, "the command failed");
}

int main(int count, char **words) {
    if (count != 4) errx(2, "usage: floor PORT SHELL COMMAND");
    int model = connect_to(atoi(words[1]));
    int log = open("log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    require(log >= 0, "open the log");
    remember("{\"model\":\"floor\",\"stream\":true,\"messages\":[{\"role\":\"user\",\"content\":\"work\"}");
    for (size_t logged = 0;;) {
        char reply[4096];
        size_t length = ask(model, reply, sizeof reply);
        if (!strstr(reply, "tool_calls")) return 0;
        /* The last result and this reply share the sync. */
        struct iovec records[] = {{history + logged, history_length - logged}, {reply, length}};
        require(writev(log, records, 2) > 0 && fdatasync(log) == 0, "write the log");
        logged = history_length;
        remember(",{\"role\":\"tool\",\"content\":\"");
        run(words[2], words[3]);
        remember("\"}");
    }
}
