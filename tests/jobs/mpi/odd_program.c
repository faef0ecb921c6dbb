// An MPI program whose last rank does the odd thing that its argument names.
#include <errno.h>
#include <mpi.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

static void show_file(const char* path) {
  char line[200] = "(missing)\n";
  FILE* file = fopen(path, "r");
  if (file != NULL && fgets(line, sizeof line, file) == NULL) line[0] = '\0';
  printf("%s: %s%s", path, access(path, W_OK) == 0 ? "(writable) " : "", line);
  if (file != NULL) fclose(file);
}

// Every value that the worker chose goes into what it sends, so a rerun that chose otherwise is caught.
static void chatter(int rank) {
  for (int step = 0; step < 200; ++step) {
    double report[2 + MPI_MAX_PROCESSOR_NAME / sizeof(double)] = {0};
    if (rank == 0) {
      if (step % 100 == 50) printf("step %d\n", step), fflush(stdout);
      usleep(step % 100 == 50 ? 1000000 : 500);
      MPI_Send(&step, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
      MPI_Recv(report, sizeof report, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      continue;
    }
    int number = 0;
    for (int found = 0; !found; report[0] += 1) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    report[1] = MPI_Wtime();
    MPI_Get_processor_name((char*)(report + 2), &number);
    printf("answer %d\n", step);
    MPI_Send(report, sizeof report, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
}

// A socket that leads to another rank could be used to reach the PC's network.
static void try_sockets(void) {
  const int own = socket(AF_INET, SOCK_STREAM, 0);
  const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
  struct ifconf interfaces = {0};
  printf("connect %d\n", connect(own, &nowhere, sizeof nowhere) != 0 && errno == EPERM);
  printf("fast open %d\n",
         sendto(own, "", 0, MSG_FASTOPEN, &nowhere, sizeof nowhere) != 0 && errno == EOPNOTSUPP);
  printf("interfaces %d\n", ioctl(own, SIOCGIFCONF, &interfaces) != 0);
  printf("listen %d\n", listen(own, 1) != 0);
}

// Nothing replays what is read from /proc.
static long unrepeatable(void) {
  char uuid[9] = "";
  FILE* file = fopen("/proc/sys/kernel/random/uuid", "r");
  if (file == NULL || fgets(uuid, sizeof uuid, file) == NULL) abort();
  fclose(file);
  return strtol(uuid, NULL, 16);
}

static void misbehave(const char* what, char** paths) {
  int number = 0;
  if (strcmp(what, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 7);
  if (strcmp(what, "crash") == 0) raise(SIGSEGV);
  if (strcmp(what, "illegal") == 0) raise(SIGILL);
  if (strcmp(what, "quit") == 0) exit(0);
  if (strcmp(what, "port") == 0) MPI_Open_port(MPI_INFO_NULL, (char[MPI_MAX_PORT_NAME]){0});
  if (strcmp(what, "sockets") == 0) try_sockets();
  if (strcmp(what, "bad-rank") == 0) MPI_Send(&number, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
  if (strcmp(what, "variable") == 0)
    printf("%s %s\n", getenv("COLOUR"), getenv("MY_TOKEN") != NULL ? "token" : "none");
  for (; strcmp(what, "files") == 0 && *paths != NULL; ++paths) show_file(*paths);
}

static void* time_oneself(void* unused) {
  for (int i = 0; i < 100000; ++i) MPI_Wtime();
  return unused;
}

static int use_idioms(int rank) {
  char name[MPI_MAX_PROCESSOR_NAME];
  char names[2 * sizeof name];
  long double share;
  long double sum = 0;
  int* universe = NULL;
  int found = 0;
  pthread_t threads[2];
  if (getrandom(name, sizeof name, 0) < 0 || getrandom(&share, sizeof share, 0) < 0) return 1;
  share = rank + 1;
  for (int i = 0; i < 2; ++i) pthread_create(&threads[i], NULL, time_oneself, NULL);
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  MPI_Get_processor_name(name, &found);
  MPI_Gather(name, sizeof name, MPI_CHAR, names, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
  MPI_Reduce(&share, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, (void*)&universe, &found);
  // So that both copies have sent theirs before either ends.
  if (rank == 0) sleep(1);
  MPI_Finalize();
  if (rank != 0) return 137;
  usleep(300000);
  printf("universe %d, sum %Lg\n", found, sum);
  return 0;
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (strcmp(argv[1], "idioms") == 0) return use_idioms(rank);
  if (strcmp(argv[1], "chatter") == 0) chatter(rank);
  if (rank == size - 1) misbehave(argv[1], argv + 2);
  if (strncmp(argv[1], "random-", 7) == 0) {
    long chance = unrepeatable();
    if (rank != 0 && strcmp(argv[1], "random-print") == 0) printf("%ld\n", chance), fflush(stdout);
    if (strcmp(argv[1], "random-print") == 0) chance = 0;
    MPI_Bcast(&chance, 1, MPI_LONG, 1, MPI_COMM_WORLD);
    if (rank == 0) printf("heard\n"), fflush(stdout);
    while (rank == 0 && access("go", F_OK) != 0) usleep(10000);
  }
  return MPI_Finalize();
}
