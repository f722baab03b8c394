// Usage: web MILLISECONDS
// An HTTP/1.1 server on port 8080 that keeps its connections open. It answers each request after that long, with its host
// name and the request's body. It ends at once on SIGTERM, whatever is under way.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 1024, ROOM = 4096 };

// By socket. A client sends its next request only once it has an answer.
static struct client {
  size_t length;
  long due;
  char text[ROOM];
} clients[MOST];
static char host[128];

static void stop(int signal) {
  (void)signal;
  _exit(0);
}

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void forget(int fd) {
  close(fd);
  clients[fd].length = clients[fd].due = 0;
}

static void answer(int fd) {
  struct client *client = &clients[fd];
  char text[2 * ROOM], *body = strstr(client->text, "\r\n\r\n") + 4;
  size_t size = strlen(host) + 1 + strlen(body);
  send(fd, text, sprintf(text, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n%s %s", size, host, body), MSG_NOSIGNAL);
  client->length = client->due = 0;
  if (strstr(client->text, " HTTP/1.0\r\n")) forget(fd);
}

// Says whether the request is whole.
static int receive(int fd) {
  struct client *client = &clients[fd];
  ssize_t count = read(fd, client->text + client->length, ROOM - 1 - client->length);
  if (count <= 0) return forget(fd), 0;
  client->text[client->length += count] = 0;
  char *end = strstr(client->text, "\r\n\r\n");
  if (!end) return 0;
  char *size = client->text[0] == 'P' ? strcasestr(client->text, "\r\nContent-Length:") : NULL;
  return !size || strlen(end + 4) >= strtoul(size + 17, NULL, 10);
}

// Answers those that are due, and returns the time until the next is.
static int answer_due(int highest) {
  int wait = -1;
  for (int fd = 0; fd <= highest; fd++) {
    if (!clients[fd].due) continue;
    long left = clients[fd].due - now();
    if (left <= 0) answer(fd);
    else if (wait < 0 || left < wait) wait = left;
  }
  return wait;
}

int main(int count, char **arguments) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
  int delay = count > 1 ? atoi(arguments[1]) : 0, highest = 0;
  int listener = socket(AF_INET, SOCK_STREAM, 0), all = epoll_create1(0);
  signal(SIGTERM, stop);
  gethostname(host, sizeof host - 1);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, MOST)) return perror("port 8080"), 1;
  epoll_ctl(all, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});
  for (struct epoll_event events[64];;) {
    int ready = epoll_wait(all, events, 64, delay ? answer_due(highest) : -1);
    for (int i = 0; i < ready; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        fd = accept(listener, NULL, NULL);
        if (fd >= MOST) close(fd);
        else epoll_ctl(all, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
        if (fd > highest && fd < MOST) highest = fd;
      } else if (receive(fd)) {
        if (delay) clients[fd].due = now() + delay;
        else answer(fd);
      }
    }
  }
}
