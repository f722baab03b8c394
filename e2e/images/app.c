// Answers each HTTP request and each UDP datagram on port 8080 with its host name. Ends at once on SIGTERM.
// With the argument MILLISECONDS, each request takes that long, and they are answered side by side.
// With the arguments IP and PORT it is a client instead: it sends a datagram there, and prints the answer.
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static char host[128];
static int delay;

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

static void answer_request(int client) {
  char text[4096] = "";
  struct timeval patience = {.tv_sec = 5};
  setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  for (size_t length = 0; !strstr(text, "\r\n\r\n");) {
    ssize_t count = read(client, text + length, sizeof text - 1 - length);
    if (count <= 0) return;
    length += count;
  }
  if (delay) usleep(delay * 1000);
  int length = sprintf(text, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s", strlen(host), host);
  send(client, text, length, MSG_NOSIGNAL);
}

static void *serve(void *client) {
  answer_request((long)client);
  close((long)client);
  return NULL;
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
  if (count == 2) delay = atoi(arguments[1]);
  signal(SIGTERM, stop);
  gethostname(host, sizeof host - 1);
  struct pollfd sockets[] = {{bound(SOCK_STREAM), POLLIN, 0}, {bound(SOCK_DGRAM), POLLIN, 0}};
  puts("listening on 8080");
  fflush(stdout);
  while (poll(sockets, 2, -1) > 0) {
    if (sockets[0].revents) {
      void *client = (void *)(long)accept(sockets[0].fd, NULL, NULL);
      pthread_t thread;
      if (delay && !pthread_create(&thread, NULL, serve, client)) pthread_detach(thread);
      else serve(client);
    }
    if (sockets[1].revents) answer_datagram(sockets[1].fd);
  }
  return 1;
}
