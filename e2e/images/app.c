// Answers each HTTP request and each UDP datagram on port 8080 with its host name. Ends at once on SIGTERM.
// With the argument MILLISECONDS, it serves only HTTP, many requests side by side, and each takes that long.
// With the arguments IP and PORT it is a client instead: it sends a datagram there, and prints the answer.
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static char host[128];

static void stop(int signal) {
  (void)signal;
  _exit(0);
}

static int bound(int type) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
  int fd = socket(AF_INET, type, 0), on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(fd, (struct sockaddr *)&address, sizeof address) || (type == SOCK_STREAM && listen(fd, 1024))) {
    perror("port 8080");
    _exit(1);
  }
  return fd;
}

static void answer(int client) {
  char text[256];
  int length = sprintf(text, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s", strlen(host), host);
  send(client, text, length, MSG_NOSIGNAL);
}

static void answer_request(int client) {
  char text[4096] = "";
  struct timeval patience = {.tv_sec = 5};
  setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  for (size_t length = 0; !strstr(text, "\r\n\r\n");) {
    ssize_t count = read(client, text + length, sizeof text - 1 - length);
    if (count <= 0) return;
    length += count;
  }
  answer(client);
}

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// The first socket is the listener. A client is due once its request, which is taken to be one piece, has been read.
static int answer_slowly(int delay) {
  enum { MOST = 1000 };
  struct pollfd sockets[MOST] = {{bound(SOCK_STREAM), POLLIN, 0}};
  long due[MOST] = {0};
  char request[4096];
  for (int count = 1, wait = -1; poll(sockets, count, wait) >= 0;) {
    wait = -1;
    for (int i = count - 1; i > 0; i--) {
      int is_gone = sockets[i].revents && read(sockets[i].fd, request, sizeof request) <= 0;
      if (sockets[i].revents) sockets[i].events = 0, due[i] = now() + delay;
      long left = due[i] - now();
      if (is_gone || (due[i] && left <= 0)) {
        if (!is_gone) answer(sockets[i].fd);
        close(sockets[i].fd);
        sockets[i] = sockets[--count], due[i] = due[count];
      } else if (due[i] && (wait < 0 || left < wait)) {
        wait = left;
      }
    }
    if (sockets[0].revents && count < MOST) {
      sockets[count] = (struct pollfd){accept(sockets[0].fd, NULL, NULL), POLLIN, 0};
      due[count++] = 0;
    }
  }
  return 1;
}

static void answer_datagram(int fd) {
  char ignored;
  struct sockaddr_in peer;
  socklen_t size = sizeof peer;
  if (recvfrom(fd, &ignored, 1, 0, (struct sockaddr *)&peer, &size) < 0) return;
  sendto(fd, host, strlen(host), 0, (struct sockaddr *)&peer, size);
}

static int ask(const char *ip, const char *port) {
  char answer[128] = "";
  struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(atoi(port)), .sin_addr = {inet_addr(ip)}};
  int fd = socket(AF_INET, SOCK_DGRAM, 0);
  if (connect(fd, (struct sockaddr *)&server, sizeof server) || write(fd, "?", 1) < 0 ||
      read(fd, answer, sizeof answer - 1) < 0) {
    perror(ip);
    return 1;
  }
  puts(answer);
  return 0;
}

int main(int count, char **arguments) {
  if (count == 3) return ask(arguments[1], arguments[2]);
  signal(SIGTERM, stop);
  gethostname(host, sizeof host - 1);
  if (count == 2) return answer_slowly(atoi(arguments[1]));
  struct pollfd sockets[] = {{bound(SOCK_STREAM), POLLIN, 0}, {bound(SOCK_DGRAM), POLLIN, 0}};
  puts("listening on 8080");
  fflush(stdout);
  while (poll(sockets, 2, -1) > 0) {
    if (sockets[0].revents) {
      int client = accept(sockets[0].fd, NULL, NULL);
      answer_request(client);
      close(client);
    }
    if (sockets[1].revents) answer_datagram(sockets[1].fd);
  }
  return 1;
}
