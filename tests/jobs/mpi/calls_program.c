// Makes the calls that random_program does not. Rank 0 prints a digest of what each rank got from each group
// of them.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { most_ranks = 8, long_count = 40000 };

static int rank;
static int size;
static unsigned long digest;
static const char* gate;

static void note(const void* bytes, size_t count) {
  for (size_t i = 0; i < count; ++i) digest = digest * 1000003 + ((const unsigned char*)bytes)[i];
}

static void report(const char* group) {
  unsigned long all[most_ranks];
  MPI_Gather(&digest, 1, MPI_UNSIGNED_LONG, all, 1, MPI_UNSIGNED_LONG, 0, MPI_COMM_WORLD);
  for (int i = 0; rank == 0 && i < size; ++i) printf("%s, rank %d: %lx\n", group, i, all[i]);
  fflush(stdout);
  while (rank == 0 && gate != NULL && strcmp(group, gate) == 0 && access("go", F_OK) != 0) usleep(10000);
}

// It does not commute.
static void append_digits(void* left, void* right, int* count, MPI_Datatype* type) {
  (void)type;
  for (int i = 0; i < *count; ++i) {
    long scale = 10;
    while (scale <= ((long*)right)[i]) scale *= 10;
    ((long*)right)[i] += ((long*)left)[i] * scale;
  }
}

static void without_blocking(void) {
  static long many[long_count];
  static long sums[long_count];
  long own = rank + 1;
  long got[4 + 2 * most_ranks] = {0};
  long out[most_ranks];
  MPI_Request requests[8];
  MPI_Op op;
  MPI_Comm copy;
  for (int i = 0; i < size; ++i) out[i] = 10 * rank + i;
  for (int i = 0; i < long_count; ++i) many[i] = i % 8 + 1 + rank % 2;
  MPI_Op_create(append_digits, 0, &op);
  got[0] = rank == 1 ? 77 : 0;
  MPI_Ibcast(&got[0], 1, MPI_LONG, 1, MPI_COMM_WORLD, &requests[0]);
  MPI_Iallreduce(many, sums, long_count, MPI_LONG, op, MPI_COMM_WORLD, &requests[1]);
  MPI_Iscan(&own, &got[1], 1, MPI_LONG, op, MPI_COMM_WORLD, &requests[2]);
  MPI_Ireduce(&own, &got[2], 1, MPI_LONG, op, size - 1, MPI_COMM_WORLD, &requests[3]);
  MPI_Iallgather(&own, 1, MPI_LONG, &got[4], 1, MPI_LONG, MPI_COMM_WORLD, &requests[4]);
  MPI_Ialltoall(out, 1, MPI_LONG, &got[4 + most_ranks], 1, MPI_LONG, MPI_COMM_WORLD, &requests[5]);
  MPI_Comm_idup(MPI_COMM_WORLD, &copy, &requests[6]);
  MPI_Ibarrier(MPI_COMM_WORLD, &requests[7]);
  // They must go on while a rank waits for something else.
  MPI_Wait(&requests[7 - rank % 2 * 6], MPI_STATUS_IGNORE);
  MPI_Sendrecv(&own, 1, MPI_LONG, (rank + 1) % size, 0, &got[3], 1, MPI_LONG, MPI_ANY_SOURCE, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Waitall(8, requests, (MPI_Status[8]){0});
  MPI_Op_free(&op);
  MPI_Barrier(copy);
  MPI_Comm_free(&copy);
  note(got, sizeof got);
  note(sums, sizeof sums);
}

static void persistently(void) {
#if MPI_VERSION >= 4
  long own = 0;
  long sum = 0;
  MPI_Request request;
  MPI_Allreduce_init(&own, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
  for (int round = 0; round < 3; ++round) {
    own = round * rank + sum;
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    note(&sum, sizeof sum);
  }
  MPI_Request_free(&request);
  MPI_Count counts[most_ranks];
  MPI_Aint starts[most_ranks];
  long all[most_ranks] = {0};
  for (int i = 0; i < size; ++i) counts[i] = 1, starts[i] = size - 1 - i;
  MPI_Allgatherv_c(&own, 1, MPI_LONG, all, counts, starts, MPI_LONG, MPI_COMM_WORLD);
  MPI_Sendrecv_replace_c(all, 2, MPI_LONG, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
  note(all, sizeof all);
#endif
}

static void by_address(void) {
  int number = rank;
  double* other = malloc(sizeof *other);
  *other = rank / 4.0;
  MPI_Aint places[2];
  MPI_Datatype type;
  MPI_Request request;
  MPI_Get_address(&number, &places[0]);
  MPI_Get_address(other, &places[1]);
  MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
  MPI_Type_commit(&type);
  if (rank == 2) MPI_Send(MPI_BOTTOM, 1, type, 1, 0, MPI_COMM_WORLD);
  MPI_Irecv(MPI_BOTTOM, 1, type, rank == 1 ? 2 : MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
  MPI_Type_free(&type);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  note(&number, sizeof number);
  note(other, sizeof *other);
  free(other);
}

static void between_groups(void) {
  MPI_Comm half;
  MPI_Comm both;
  MPI_Comm merged;
  MPI_Comm part;
  const int is_odd = rank % 2;
  int got[6 + most_ranks] = {0};
  MPI_Comm_split(MPI_COMM_WORLD, is_odd, rank, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - is_odd, 5, &both);
  MPI_Comm_remote_size(both, &got[0]);
  MPI_Allreduce(&rank, &got[1], 1, MPI_INT, MPI_SUM, both);
  got[2] = rank;
  MPI_Bcast(&got[2], 1, MPI_INT, is_odd ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, both);
  MPI_Reduce(&rank, &got[3], 1, MPI_INT, MPI_SUM, !is_odd ? 0 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL, both);
  MPI_Allgather(&rank, 1, MPI_INT, &got[6], 1, MPI_INT, both);
  MPI_Intercomm_merge(both, !is_odd, &merged);
  MPI_Comm_rank(merged, &got[4]);
  MPI_Comm_split(both, rank < 2 ? 0 : MPI_UNDEFINED, 0, &part);
  if (rank < 2) MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &got[5], 1, MPI_INT, 0, 0, part, MPI_STATUS_IGNORE);
  MPI_Barrier(both);
  MPI_Comm_disconnect(&merged);
  MPI_Comm_free(&both);
  note(got, sizeof got);
}

static void in_files(void) {
  enum { rows = 300, columns = 100 };
  static int block[rows * columns];
  MPI_File file;
  MPI_Datatype stripe;
  MPI_Status status;
  MPI_Offset bytes = 0;
  int count = 0;
  for (int i = 0; i < rows * columns; ++i) block[i] = i * size + rank;
  MPI_Type_create_subarray(2, (int[]){rows, columns * size}, (int[]){rows, columns},
                           (int[]){0, columns * rank}, MPI_ORDER_C, MPI_INT, &stripe);
  MPI_Type_commit(&stripe);
  MPI_Error_class(MPI_File_open(MPI_COMM_WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), &count);
  note(&(int){count == MPI_ERR_NO_SUCH_FILE}, sizeof count);
  MPI_File_open(MPI_COMM_WORLD, "matrix", MPI_MODE_RDWR | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
  MPI_File_set_size(file, 0);
  MPI_File_write_ordered(file, &rank, 1, MPI_INT, &status);
  MPI_File_set_view(file, 4L * size, MPI_INT, stripe, "native", MPI_INFO_NULL);
  MPI_Type_free(&stripe);
  MPI_File_write_all(file, block, rows * columns, MPI_INT, &status);
  MPI_File_close(&file);
  MPI_File_open(MPI_COMM_WORLD, "matrix", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
  MPI_File_get_size(file, &bytes);
  MPI_File_read_at(file, 400L * rank, block, rows * columns, MPI_INT, &status);
  note(block, sizeof block);
  MPI_File_seek(file, -8, MPI_SEEK_END);
  MPI_File_read(file, block, 5, MPI_INT, &status);
  MPI_Get_count(&status, MPI_INT, &count);
  MPI_File_close(&file);
  note(&bytes, sizeof bytes);
  note(&count, sizeof count);
}

static void* pass_round(void* given) {
  long* value = given;
  const int tag = (int)*value;
  for (int round = 0; round < 20; ++round) {
    long other = 0;
    MPI_Send(value, 1, MPI_LONG, (rank + 1) % size, tag, MPI_COMM_WORLD);
    MPI_Recv(&other, 1, MPI_LONG, (rank + size - 1) % size, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    *value = (other * 3 + rank) % 1000003;
  }
  return NULL;
}

static void in_threads(void) {
  pthread_t threads[3];
  long values[3] = {1, 2, 3};
  for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, pass_round, &values[i]);
  for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);
  note(values, sizeof values);
}

// Rank 0 waits for a file "go" after the group that the argument names.
int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (level != MPI_THREAD_MULTIPLE || size < 3 || size > most_ranks) MPI_Abort(MPI_COMM_WORLD, 2);
  gate = argv[1];
  without_blocking(), report("non-blocking");
  persistently(), report("persistent");
  by_address(), report("addresses");
  between_groups(), report("groups");
  in_files(), report("files");
  in_threads(), report("threads");
  report("end");
  return MPI_Finalize();
}
