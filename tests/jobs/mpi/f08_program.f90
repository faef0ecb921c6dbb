! Uses the Fortran 2008 bindings, which call MPICH by its PMPI_ names.
program f08_program
  use mpi_f08
  implicit none
  integer :: rank, ranks, total, got(3), table(3, 3), parts(4), i
  integer(MPI_ADDRESS_KIND) :: universe
  logical :: known
  type(MPI_Comm) :: half
  type(MPI_Datatype) :: types(4)
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  table = reshape([(100 * rank + i, i = 1, 9)], [3, 3])
  call MPI_Irecv(got, 3, MPI_INTEGER, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, requests(1))
  call MPI_Isend(table(2, :), 3, MPI_INTEGER, mod(rank + 1, ranks), 5, MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, statuses)
  call MPI_Comm_split(MPI_COMM_WORLD, mod(rank, 2), rank, half)
  total = sum(got)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, half)
  if (rank == 0) print '(6(i0, 1x))', ranks, statuses(1)%MPI_SOURCE, got, total
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, universe, known)
  if (known .and. universe /= ranks) call MPI_Abort(MPI_COMM_WORLD, 3)
  types = MPI_INTEGER
  call MPI_Alltoallw([(10 * rank + i, i = 1, 4)], [1, 1, 1, 1], [0, 4, 8, 12], types, &
                     parts, [1, 1, 1, 1], [0, 4, 8, 12], types, MPI_COMM_WORLD)
  if (any(parts /= [(10 * i + rank + 1, i = 0, 3)])) call MPI_Abort(MPI_COMM_WORLD, 4)
  call MPI_Comm_free(half)
  call MPI_Finalize()
end program
