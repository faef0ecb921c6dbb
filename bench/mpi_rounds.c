// A master and workers that time their rounds: mpi_rounds ROUNDS STEPS prints each one's milliseconds.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const long rounds = strtol(argv[1], NULL, 10);
  const long steps = rank == 0 ? 0 : strtol(argv[2], NULL, 10);
  double* times = calloc(rounds, sizeof *times);
  uint64_t query = 1;
  MPI_Barrier(MPI_COMM_WORLD);
  for (long round = 0; round < rounds; ++round) {
    if (rank == 0 && round == rounds / 2) fputs("halfway\n", stderr);
    const double start = rank == 0 ? MPI_Wtime() : 0;
    MPI_Bcast(&query, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    uint64_t answer = query;
    for (long step = 0; step < steps; ++step) answer = (answer ^ (answer >> 31)) * 0x9e3779b97f4a7c15U + 1;
    MPI_Reduce(&answer, &query, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) times[round] = 1e3 * (MPI_Wtime() - start);
  }
  for (long round = 0; rank == 0 && round < rounds; ++round) printf("%.6f\n", times[round]);
  free(times);
  return MPI_Finalize();
}
