// An ordinary master/worker MPI program, which knows nothing of warmgrid.
//
// The workers load numbers once. Then, round after round, the master sends a query, and each worker answers
// with the nearest of its numbers. Every query depends on the answer before it, so one wrong answer changes
// all later output. The output does not depend on the number of workers.
//
// Usage: mpi-search MIB|FILE ROUNDS [STRIDE]
//   MIB     the master makes up this many MiB, and scatters them
//   FILE    each worker reads its part of this file
//   STRIDE  a round looks at one block in this many (default: 4096)
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { block = 1024, query_tag = 1, answer_tag = 2 };

static uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 31)) * 0x9e3779b97f4a7c15U + 1;
  return x ^ (x >> 29);
}

static void need(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "mpi-search: %s\n", what);
  MPI_Abort(MPI_COMM_WORLD, 2);
}

// Rank 0 has no part.
static long first_block(int rank, int size, long blocks) {
  return rank == 0 ? 0 : blocks * (rank - 1) / (size - 1);
}

static uint64_t* allocate(long blocks) {
  uint64_t* numbers = malloc((blocks + 1) * block * sizeof *numbers);
  need(numbers != NULL, "out of memory");
  return numbers;
}

static void scatter(int rank, int size, long blocks, uint64_t* part) {
  int counts[size];
  int starts[size];
  for (int other = 0; other < size; ++other) {
    starts[other] = (int)(first_block(other, size, blocks) * block);
    counts[other] = (int)(first_block(other + 1, size, blocks) * block) - starts[other];
  }
  uint64_t* all = allocate(rank == 0 ? blocks : 0);
  for (long i = 0; rank == 0 && i < blocks * block; ++i) all[i] = mix(mix(i));
  MPI_Scatterv(all, counts, starts, MPI_UINT64_T, part, counts[rank], MPI_UINT64_T, 0, MPI_COMM_WORLD);
  free(all);
}

static void lead(int size, long rounds) {
  uint64_t query = 1;
  for (long round = 1; round <= rounds; ++round) {
    for (int worker = 1; worker < size; ++worker)
      MPI_Send(&query, 1, MPI_UINT64_T, worker, query_tag, MPI_COMM_WORLD);
    uint64_t nearest = UINT64_MAX;
    for (int answers = 1; answers < size; ++answers) {
      uint64_t distance = 0;
      MPI_Recv(&distance, 1, MPI_UINT64_T, MPI_ANY_SOURCE, answer_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (distance < nearest) nearest = distance;
    }
    query = mix(query + nearest);
    if (round % 500 == 0 || round == rounds) printf("round %ld: %016" PRIx64 "\n", round, query);
    fflush(stdout);
  }
}

static void work(const uint64_t* part, long first, long count, long rounds, long stride) {
  for (long round = 0; round < rounds; ++round) {
    uint64_t query = 0;
    MPI_Recv(&query, 1, MPI_UINT64_T, 0, query_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    uint64_t nearest = UINT64_MAX;
    for (long at = ((long)(query % stride) + stride - first % stride) % stride; at < count; at += stride) {
      for (const uint64_t* number = part + at * block; number < part + (at + 1) * block; ++number) {
        if ((*number ^ query) < nearest) nearest = *number ^ query;
      }
    }
    MPI_Send(&nearest, 1, MPI_UINT64_T, 0, answer_tag, MPI_COMM_WORLD);
  }
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  need(size > 1 && argc >= 3, "run two ranks or more, with MIB|FILE ROUNDS [STRIDE]");
  const long rounds = strtol(argv[2], NULL, 10);
  const long stride = argc > 3 ? strtol(argv[3], NULL, 10) : 4096;
  const long block_bytes = block * sizeof(uint64_t);

  char* rest = NULL;
  long blocks = strtol(argv[1], &rest, 10) * (1 << 20) / block_bytes;
  FILE* file = *rest != '\0' ? fopen(argv[1], "rb") : NULL;
  if (file != NULL && fseek(file, 0, SEEK_END) == 0) blocks = ftell(file) / block_bytes;
  need(blocks > 0 && stride > 0 && (file != NULL || (*rest == '\0' && blocks < INT32_MAX / block)),
       "cannot get the numbers");

  const long first = first_block(rank, size, blocks);
  const long count = first_block(rank + 1, size, blocks) - first;
  uint64_t* part = allocate(count);
  if (file == NULL) {
    scatter(rank, size, blocks, part);
  } else {
    need(fseek(file, first * block_bytes, SEEK_SET) == 0 &&
             (long)fread(part, block_bytes, count, file) == count,
         "cannot read the file");
    fclose(file);
  }

  if (rank == 0)
    lead(size, rounds);
  else
    work(part, first, count, rounds, stride);
  free(part);
  return MPI_Finalize();
}
