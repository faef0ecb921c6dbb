// Preloaded into MPICH's ranks when they span peers.
//
// Over TCP, Debian's MPICH often hangs in MPI_Finalize: a rank waits for UCX to close a connection, while the
// other end already waits in the launcher's barrier and does not answer. So the ranks first meet in a barrier
// of their own, after which nothing is on its way, and the connections are then left to close with the
// process.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

enum { mpich_comm_world = 0x44000000 };

static int has_met = 0;

// A module such as mpi4py may have loaded the library for itself alone.
static void* find(const char* name) {
  const char* const libraries[] = {"libmpich.so.12", "libmpi.so.12"};
  void* symbol = dlsym(RTLD_NEXT, name);
  for (size_t i = 0; symbol == NULL && i < sizeof libraries / sizeof *libraries; ++i) {
    void* library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) symbol = dlsym(library, name);
  }
  return symbol;
}

int PMPI_Finalize(void) {
  int (*barrier)(int) = (int (*)(int))find("PMPI_Barrier");
  int (*finalize)(void) = (int (*)(void))find("PMPI_Finalize");
  if (barrier != NULL && find("MPIR_Dup_fn") != NULL) has_met = barrier(mpich_comm_world) == 0;
  return finalize != NULL ? finalize() : 0;
}

int MPI_Finalize(void) { return PMPI_Finalize(); }

void* ucp_disconnect_nb(void* endpoint) {
  void* (*disconnect)(void*) = (void* (*)(void*))find("ucp_disconnect_nb");
  return has_met || disconnect == NULL ? NULL : disconnect(endpoint);
}
