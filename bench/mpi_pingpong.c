// mpi_pingpong BYTES TRIPS prints the one-way milliseconds between the last two ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int bytes = (int)strtol(argv[1], NULL, 10);
  const long trips = strtol(argv[2], NULL, 10);
  const int serves = rank == size - 2;
  const int other = serves ? rank + 1 : rank - 1;
  long* ball = calloc(bytes, 1);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (long hit = 0; hit < 2 * trips && rank >= size - 2; ++hit) {
    ++*ball;
    if (hit % 2 != serves)
      MPI_Send(ball, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD);
    else
      MPI_Recv(ball, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (serves) printf("%.6f\n", 1e3 * (MPI_Wtime() - start) / 2 / (double)trips);
  free(ball);
  return MPI_Finalize();
}
