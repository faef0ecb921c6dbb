// How an MPI call is taken over, and how the real MPI library underneath is reached.
//
// This folder is compiled once for MPICH and once for Open MPI. Each rank is a singleton of the real library,
// which keeps the datatypes, operators, attributes and error handlers.
#pragma once

#include <mpi.h>

#include <string>
#include <utility>

#include "jobs/mpi/preload/calls.hpp"
#include "jobs/mpi/preload/process.hpp"

#define REAL(name)                                                                                 \
  ([] {                                                                                            \
    static const auto real = reinterpret_cast<decltype(&PMPI_##name)>(real_symbol("PMPI_" #name)); \
    return real;                                                                                   \
  }())

// Open MPI's predefined handles are addresses in a library that may be opened long after this one.
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global)                                  \
  ([] {                                                                       \
    static const auto predefined = static_cast<type>(real_variable(#global)); \
    return predefined;                                                        \
  }())

#define BINDING_IN(mpi, name) mpi##_##name
#define BINDING(mpi, name) BINDING_IN(mpi, name)
// Makes the function that of MPI_<name>. A call with no binding is refused.
#define BIND(name, ...) \
  extern "C" Word BINDING(WARMGRID_MPI, name)(const Word* words) { return call_with(__VA_ARGS__, words); }
#define TAKE_OVER_AS(type, name, ...) \
  type call_##name(__VA_ARGS__);      \
  BIND(name, call_##name)             \
  type call_##name(__VA_ARGS__)
#define TAKE_OVER(name, ...)                                                             \
  static_assert(std::is_same_v<decltype(PMPI_##name), int(__VA_ARGS__)>, "as in mpi.h"); \
  TAKE_OVER_AS(int, name, __VA_ARGS__)

namespace warmgrid::mpi::WARMGRID_MPI {

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_pointer_v<To> || std::is_pointer_v<From>)
    return reinterpret_cast<To>(value);  // NOLINT(performance-no-int-to-ptr)
  else
    return static_cast<To>(value);
}

template <class Result, class... Arguments>
Word call_with(Result (*function)(Arguments...), [[maybe_unused]] const Word* words) {
  return [&]<std::size_t... i>(std::index_sequence<i...>) {
    return converted<Word>(function(converted<Arguments>(words[i])...));
  }(std::index_sequence_for<Arguments...>());
}

// An error of the program's, which goes to its error handler.
struct Mistake {
  int code;
  std::string text;
};

inline void require(bool holds, int code, const char* text) {
  if (!holds) throw Mistake{code, text};
}

inline void check(int code) { require(code == MPI_SUCCESS, code, "the MPI library refused its arguments"); }

[[noreturn]] void fail_in_call(const Mistake& mistake);
int report(MPI_Comm comm, const Mistake& mistake);

template <class Body>
int guarded(MPI_Comm comm, Body body) {
  try {
    body();
    return MPI_SUCCESS;
  } catch (const Mistake& mistake) {
    return report(comm, mistake);
  }
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
