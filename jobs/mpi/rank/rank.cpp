// Beginning and ending, errors, and the processor's name.
#include "jobs/mpi/rank/rank.hpp"

#include <cstdlib>
#include <numeric>

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

// The real library must need no network and no launcher. A name with no value is taken away.
const std::initializer_list<std::pair<const char*, const char*>> singleton_variables{
    {"UCX_TLS", "self"},
    {"FI_PROVIDER", "tcp"},
    {"HWLOC_HIDE_ERRORS", "2"},
    {"HWLOC_SYNTHETIC", "package:1 core:1 pu:1"},
    {"MPIR_CVAR_ENABLE_GPU", "0"},
    {"OMPI_MCA_ess", "singleton"},
    {"OMPI_MCA_ess_singleton_isolated", "1"},
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self"},
    {"OMPI_MCA_mtl", "^ofi,psm,psm2"},
    {"OMPI_MCA_osc", "pt2pt"},
    {"OMPI_MCA_plm", "isolated"},
    {"OMPI_MCA_if", "^posix_ipv4,linux_ipv6"},
    {"OMPI_MCA_oob", "^tcp"},
    {"OMPI_MCA_orte_create_session_dirs", "0"},
    {"PMI_FD", nullptr},
    {"PMI_PORT", nullptr},
    {"PMI_RANK", nullptr},
    {"PMI_SIZE", nullptr},
    {"PMIX_NAMESPACE", nullptr},
    {"PMIX_RANK", nullptr},
    {"SLURM_JOBID", nullptr},
    {"SLURM_STEP_ID", nullptr}};
#ifdef MPICH_VERSION
constexpr std::pair newest_standard(5, 0);  // whose calls this library knows
#else
constexpr std::pair newest_standard(4, 1);
#endif

// Never destroyed: a program may call MPI while it exits.
Rank* running = nullptr;
int thread_level = MPI_THREAD_SINGLE;
const ThreadState* first_thread = nullptr;

void set_variable(const char* name, const char* value) {
  value != nullptr ? ::setenv(name, value, 1) : ::unsetenv(name);
}

void start_real_mpi(int* argc, char*** argv, int required) {
  std::map<const char*, std::optional<std::string>> before;
  for (const auto& [name, value] : singleton_variables) {
    const char* own = std::getenv(name);
    before[name] = own != nullptr ? std::optional(own) : std::nullopt;
    set_variable(name, value);
  }
  if (REAL(Init_thread)(argc, argv, required, &thread_level) != MPI_SUCCESS)
    stop_job(1, "cannot start its MPI library");
  for (const auto& [name, value] : before) set_variable(name, value ? value->c_str() : nullptr);
}

int begin(int* argc, char*** argv, int required) {
  std::pair<int, int> standard;
  REAL(Get_version)(&standard.first, &standard.second);
  if (standard > newest_standard)
    stop_job(1, "uses a library of MPI " + std::to_string(standard.first) + '.' +
                    std::to_string(standard.second) +
                    ", which has calls that this warmgrid does not know; upgrade warmgrid");
  if (std::exchange(first_thread, &this_thread()) != nullptr) stop_job(1, "called MPI_Init twice");
  Line::open([&] { start_real_mpi(argc, argv, required); }, required == MPI_THREAD_MULTIPLE);
  running = new Rank;
  return MPI_SUCCESS;
}

MPI_Request idle_request() {
  MPI_Request request = MPI_REQUEST_NULL;
  check(REAL(Recv_init)(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request));
  return request;
}

MPI_Group idle_group() {
  MPI_Group own = MPI_GROUP_NULL;
  MPI_Group made = MPI_GROUP_NULL;
  const int first = 0;
  check(REAL(Comm_group)(MPI_COMM_SELF, &own));
  check(REAL(Group_incl)(own, 1, &first, &made));
  REAL(Group_free)(&own);
  return made;
}

}  // namespace

void fail_in_call(const Mistake& mistake) {
  stop_job(1, "failed in " + name_of_call(current_call()) + ": " + mistake.text);
}

int report(MPI_Comm comm, const Mistake& mistake) {
  if (!the_rank().communicators.has(comm)) comm = MPI_COMM_WORLD;
  MPI_Errhandler handler = MPI_ERRORS_ARE_FATAL;
  REAL(Comm_get_errhandler)(comm, &handler);
  if (handler == MPI_ERRORS_ARE_FATAL) fail_in_call(mistake);
#ifdef MPI_ERRORS_ABORT
  if (handler == MPI_ERRORS_ABORT) fail_in_call(mistake);
#endif
  REAL(Errhandler_free)(&handler);
  REAL(Comm_call_errhandler)(comm, mistake.code);
  return mistake.code;
}

Rank::Rank()
    : groups(idle_group, MPI_ERR_GROUP, "the group is null or freed"),
      requests(idle_request, MPI_ERR_REQUEST, "the request is not valid"),
      probed(idle_request, MPI_ERR_REQUEST, "the message is not valid") {
  Group everyone(line.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  communicators.put(MPI_COMM_WORLD, std::make_shared<Communicator>(Communicator{everyone, line.rank(), 0}));
  communicators.put(MPI_COMM_SELF, std::make_shared<Communicator>(Communicator{{line.rank()}, 0, 1}));
  groups.put(MPI_GROUP_EMPTY, {});
}

Rank& the_rank() {
  if (running == nullptr || Line::current() == nullptr)
    stop_job(1, "called " + name_of_call(current_call()) +
                    " before MPI_Init, after MPI_Finalize or in a child process");
  return *running;
}

Holds<MPI_Datatype>& held_types() {
  static auto* const holds = new Holds<MPI_Datatype>(REAL(Type_free));
  return *holds;
}

Holds<MPI_Op>& held_operators() {
  static auto* const holds = new Holds<MPI_Op>(REAL(Op_free));
  return *holds;
}

TAKE_OVER(Type_free, MPI_Datatype* type) { return held_types().free(type, MPI_DATATYPE_NULL); }

TAKE_OVER(Op_free, MPI_Op* op) { return held_operators().free(op, MPI_OP_NULL); }

TAKE_OVER(Init, int* argc, char*** argv) { return begin(argc, argv, MPI_THREAD_SINGLE); }

TAKE_OVER(Init_thread, int* argc, char*** argv, int required, int* provided) {
  const int code = begin(argc, argv, required);
  if (provided != nullptr) *provided = thread_level;
  return code;
}

TAKE_OVER(Query_thread, int* provided) { return *provided = thread_level, MPI_SUCCESS; }

TAKE_OVER(Is_thread_main, int* flag) { return *flag = first_thread == &this_thread(), MPI_SUCCESS; }

// The real library goes first, since the attributes that it deletes may yet communicate.
TAKE_OVER(Finalize, void) {
  Rank& rank = the_rank();
  for (std::vector<MPI_Request>* spare : {&rank.requests.spare, &rank.probed.spare}) {
    for (MPI_Request request : std::exchange(*spare, {})) REAL(Request_free)(&request);
  }
  const int code = REAL(Finalize)();
  std::exchange(running, nullptr)->line.finalize();
  return code;
}

TAKE_OVER(Abort, MPI_Comm, int code) { stop_job(code, "called MPI_Abort with code " + std::to_string(code)); }

// Programs often send the whole buffer, whose rest must then be the same in a rerun.
TAKE_OVER(Get_processor_name, char* name, int* length) {
  const std::string_view own = shared_state()->welcome.name.data();
  if (the_rank().line.rank() != 0) std::memset(name, 0, MPI_MAX_PROCESSOR_NAME);
  *length = static_cast<int>(own.copy(name, MPI_MAX_PROCESSOR_NAME - 1));
  name[*length] = '\0';
  return MPI_SUCCESS;
}

// Asked for the size of the universe, a singleton would start a launcher of its own.
TAKE_OVER(Comm_get_attr, MPI_Comm comm, int key, void* value, int* found) {
  *found = 0;
  return key == MPI_UNIVERSE_SIZE ? MPI_SUCCESS : REAL(Comm_get_attr)(comm, key, value, found);
}

BIND(Attr_get, call_Comm_get_attr)

// That of MPICH's Fortran bindings, whose key is one higher.
TAKE_OVER_AS(int, Fortran_comm_get_attr, MPI_Comm comm, int key, void* value, int* found, int form) {
  *found = 0;
  if (key == MPI_UNIVERSE_SIZE || key == MPI_UNIVERSE_SIZE + 1) return MPI_SUCCESS;
  return reinterpret_cast<decltype(&call_Fortran_comm_get_attr)>(real_symbol("MPII_Comm_get_attr"))(
      comm, key, value, found, form);
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
