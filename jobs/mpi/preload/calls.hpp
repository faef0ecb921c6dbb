// How an MPI call reaches its binding for the MPI library that the program has.
//
// Every argument of every call is an integer or a pointer, so the exported names pass them on as words.
#pragma once

#include <cstdint>
#include <string>

namespace warmgrid::mpi {

using Word = std::uintptr_t;

// That the calling thread is in.
std::uint32_t current_call();
std::string name_of_call(std::uint32_t call);

// Of the real MPI library. Null if it has none.
void* find_real_symbol(const char* name);
// A variable, of which the program itself may hold the copy that counts.
void* real_variable(const char* name);
// Stops the job if there is none.
void* real_symbol(const char* name);

}  // namespace warmgrid::mpi
