// Open MPI's Fortran MPI_Alltoallw converts as many datatypes as the real communicator has ranks, which is
// one. So the caller's own arrays are kept for the binding.
#pragma once

namespace warmgrid::mpi {

struct FortranTypes {
  const int* sent = nullptr;
  const int* received = nullptr;
};
// Null, unless this thread is in that call.
const FortranTypes& fortran_types();

}  // namespace warmgrid::mpi
