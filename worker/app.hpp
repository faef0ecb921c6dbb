// What lies behind the C API's handles: the functions that an app registered, and one call of them.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "warmgrid/worker.h"
#include "worker/wire.hpp"

namespace warmgrid::worker {

struct Operation {
  warmgrid_operation function;
  void* context;
};

struct PrepareHook {
  warmgrid_prepare function = nullptr;
  warmgrid_destructor destructor = nullptr;
  void* context = nullptr;
};

struct StateHooks {
  warmgrid_state_hooks functions{};
  void* context = nullptr;
};

struct Layout {
  std::vector<std::uint64_t> row_shape;
  std::string header;
  char delimiter = 0;
};

}  // namespace warmgrid::worker

struct warmgrid_worker {
  std::map<std::string, warmgrid::worker::Operation, std::less<>> operations;
  warmgrid::worker::PrepareHook prepare;
  warmgrid::worker::StateHooks state;
};

struct warmgrid_task {
  const warmgrid::wire::Attach& shard;
  const warmgrid::worker::Layout& layout;
  std::string_view bytes;
  const std::atomic<bool>& cancelled;
  std::string& output;  // the result, or the message once `failed`
  void* prepared = nullptr;
  std::string_view parameters = "";
  std::string_view code = "";
  void* state = nullptr;
  bool is_update = false;
  bool failed = false;
};
