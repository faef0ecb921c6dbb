// Rank 0 counts its input, while the others wait for it.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int rank = 0;
  long bytes = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  while (rank == 0 && getchar() != EOF) ++bytes;
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("%ld bytes\n", bytes);
  MPI_Finalize();
  return 0;
}
