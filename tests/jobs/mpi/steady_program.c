// In each round the workers add up a part of their tables, and change one entry. steady_program.f90 and
// steady_program.py do the same. Arguments: each table's MiB, and the rounds, or 0 for until the file "go"
// appears. With a third, it changes the whole part.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const long size = rank == 0 ? 16 : strtol(argv[1], NULL, 10) << 17U;
  const long rounds = strtol(argv[2], NULL, 10);
  const long part = size / 16;
  long* table = malloc(size * sizeof *table);
  for (long i = 0; i < size; ++i) table[i] = (i + rank) * 40503 % 1000000007;
  long total = 0;
  long round = 0;
  double longest = 0;
  for (int goes_on = 1; goes_on; ++round) {
    const double start = rank == 0 ? MPI_Wtime() : 0;
    goes_on = rank == 0 && (rounds == 0 ? access("go", F_OK) != 0 : round + 1 < rounds);
    MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    long* first = table + round % 16 * part;
    long sum = 0;
#ifdef _OPENMP
#pragma omp parallel for reduction(+ : sum) if (rank != 0)
#endif
    for (long i = 0; i < part; ++i) sum += first[i];
    for (long i = 0; argc > 3 && i < part; i += 512) ++first[i];
    table[round % size] = sum %= 1000003;
    long all = 0;
    MPI_Reduce(&sum, &all, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    total += all;
    if (rank == 0 && round > 0 && MPI_Wtime() - start > longest) longest = MPI_Wtime() - start;
  }
  if (rank == 0) printf("%ld %ld\n", round, total), fprintf(stderr, "longest round: %.3f\n", longest);
  free(table);
  MPI_Finalize();
}
