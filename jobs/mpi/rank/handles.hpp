// Objects of ours that the program names by a handle, and objects of the real library's that ours still need.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "jobs/mpi/rank/interception.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

// Each handle is that of a real, idle object, since Open MPI's Fortran bindings look inside.
template <class Handle, class Object>
class Handles {
 public:
  Handles(Handle (*make)(), int code, const char* complaint)
      : make_(make), code_(code), complaint_(complaint) {}

  Handle add(Object object) {
    if (spare.empty()) spare.push_back(make_());
    const Handle handle = spare.back();
    spare.pop_back();
    put(handle, std::move(object));
    return handle;
  }
  void put(Handle handle, Object object) { objects_.insert_or_assign(handle, std::move(object)); }
  [[nodiscard]] bool has(Handle handle) const { return objects_.contains(handle); }
  Object& at(Handle handle) {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), code_, complaint_);
    return found->second;
  }
  void erase(Handle handle) {
    if (objects_.erase(handle) > 0 && make_ != nullptr) spare.push_back(handle);
  }

  std::vector<Handle> spare;

 private:
  Handle (*make_)();
  int code_;
  const char* complaint_;
  std::unordered_map<Handle, Object> objects_;
};

// A program may free a datatype or an operator while a request uses it.
template <class Handle>
class Holds {
 public:
  explicit Holds(int (*free_now)(Handle*)) : free_now_(free_now) {}

  std::shared_ptr<void> hold(Handle handle) {
    std::weak_ptr<bool>& held = held_[handle];
    std::shared_ptr<bool> is_freed = held.lock();
    if (is_freed) return is_freed;
    is_freed.reset(new bool(false), [this, handle](const bool* flag) mutable {
      held_.erase(handle);
      if (*std::unique_ptr<const bool>(flag)) free_now_(&handle);
    });
    held = is_freed;
    return is_freed;
  }

  int free(Handle* handle, Handle null) {
    const auto held = held_.find(*handle);
    if (held == held_.end()) return free_now_(handle);
    *held->second.lock() = true;
    *handle = null;
    return MPI_SUCCESS;
  }

 private:
  int (*free_now_)(Handle*);
  std::unordered_map<Handle, std::weak_ptr<bool>> held_;
};

Holds<MPI_Datatype>& held_types();
Holds<MPI_Op>& held_operators();

}  // namespace warmgrid::mpi::WARMGRID_MPI
