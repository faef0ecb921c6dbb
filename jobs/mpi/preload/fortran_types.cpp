#include "jobs/mpi/preload/fortran_types.hpp"

#include "jobs/mpi/preload/process.hpp"

namespace warmgrid::mpi {
namespace {

constinit thread_local FortranTypes types;

// An interpreter's module has the bindings for itself alone.
void* next_binding(const char* name, void* caller) {
  void* binding = ::dlsym(RTLD_NEXT, name);
  if (Dl_info module{}; binding == nullptr && ::dladdr(caller, &module) != 0)
    binding = ::dlsym(::dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
  return binding;
}

}  // namespace

const FortranTypes& fortran_types() { return types; }

#define KEEP_TYPES(name)                                                                                \
  INTERPOSE(void, name, int* a, int* b, int* c, int* d, int* e, int* f, int* g, int* h, int* i, int* j, \
            int* k) {                                                                                   \
    static void* const next = next_binding(#name, __builtin_return_address(0));                         \
    types = {d, h};                                                                                     \
    reinterpret_cast<decltype(&interposed_##name)>(next)(a, b, c, d, e, f, g, h, i, j, k);              \
    types = {};                                                                                         \
  }
KEEP_TYPES(mpi_alltoallw_)
KEEP_TYPES(mpi_ialltoallw_)
KEEP_TYPES(ompi_alltoallw_f)
KEEP_TYPES(ompi_ialltoallw_f)

}  // namespace warmgrid::mpi
