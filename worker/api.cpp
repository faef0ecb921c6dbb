// The functions of the C API. No exception leaves them.
#include <cstring>
#include <new>

#include "warmgrid/huge_pages.hpp"
#include "worker/app.hpp"
#include "worker/heap.hpp"
#include "worker/outbox.hpp"
#include "worker/session.hpp"

namespace {

static_assert(WARMGRID_MAX_RESULT_BYTES == warmgrid::wire::max_result_bytes);

constexpr std::size_t max_error_bytes = 4096;

warmgrid_bytes to_bytes(std::string_view view) { return {view.data(), view.size()}; }

const warmgrid::worker::SharedValue* input_of(warmgrid_task* task, size_t index) {
  if (task->inputs != nullptr && index == WARMGRID_PARAMETERS) return &task->inputs->parameters;
  if (index < warmgrid_task_broadcasts(task)) return task->inputs->broadcasts[index].get();
  warmgrid_task_fail(task, "the round has too few broadcast values; list them in RoundOptions::broadcasts");
  return nullptr;
}

}  // namespace

warmgrid_worker* warmgrid_worker_new() {
  warmgrid::worker::recycle_blocks_up_to();
  return new (std::nothrow) warmgrid_worker;
}

void warmgrid_worker_free(warmgrid_worker* worker) { delete worker; }

int warmgrid_worker_on(warmgrid_worker* worker, const char* name, warmgrid_operation operation,
                       void* context) {
  if (name == nullptr || *name == '\0' || operation == nullptr) return -1;
  try {
    return worker->operations.insert({name, {operation, context}}).second ? 0 : -1;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

int warmgrid_worker_fold(warmgrid_worker* worker, const char* name, warmgrid_fold fold, void* context) try {
  if (name == nullptr || *name == '\0' || fold == nullptr) return -1;
  const auto join = [fold, context](warmgrid_task& task, std::string& left, std::string_view right) {
    task.output.clear();
    fold(&task, to_bytes(left), to_bytes(right), context);
    if (!task.failed) left.swap(task.output);
    task.output.clear();
    return !task.failed;
  };
  return worker->folds.emplace(name, join).second ? 0 : -1;
} catch (const std::bad_alloc&) {
  return -1;
}

void warmgrid_worker_prepare(warmgrid_worker* worker, warmgrid_prepare prepare,
                             warmgrid_destructor destructor, void* context) {
  worker->prepare = {prepare, destructor, context};
}

int warmgrid_worker_state(warmgrid_worker* worker, warmgrid_state_hooks hooks, void* context) {
  if (hooks.make == nullptr || hooks.save == nullptr || hooks.load == nullptr || hooks.destroy == nullptr)
    return -1;
  worker->state = {hooks, context};
  return 0;
}

int warmgrid_worker_serve(warmgrid_worker* worker) { return warmgrid::worker::serve(*worker); }

warmgrid_bytes warmgrid_shard_bytes(const warmgrid_task* task) { return to_bytes(task->bytes); }
uint32_t warmgrid_shard_index(const warmgrid_task* task) { return task->shard.index; }
uint64_t warmgrid_shard_first_row(const warmgrid_task* task) { return task->shard.first_row; }
uint64_t warmgrid_shard_rows(const warmgrid_task* task) { return task->shard.rows; }
uint64_t warmgrid_shard_row_bytes(const warmgrid_task* task) { return task->shard.row_bytes; }
void* warmgrid_shard_prepared(const warmgrid_task* task) { return task->prepared; }
warmgrid_bytes warmgrid_shard_header(const warmgrid_task* task) { return to_bytes(task->layout.header); }
char warmgrid_shard_delimiter(const warmgrid_task* task) { return task->layout.delimiter; }
void* warmgrid_shard_state(const warmgrid_task* task) { return task->state; }
int warmgrid_task_is_update(const warmgrid_task* task) { return task->is_update ? 1 : 0; }

warmgrid_bytes warmgrid_shard_row_shape(const warmgrid_task* task) {
  return {task->layout.row_shape.data(), task->layout.row_shape.size() * sizeof(std::uint64_t)};
}

// To an older app, an element that came after it is plain bytes.
warmgrid_element warmgrid_shard_element(const warmgrid_task* task) {
  if (task->shard.element > WARMGRID_FLOAT64) return WARMGRID_BYTES;
  return static_cast<warmgrid_element>(task->shard.element);
}

warmgrid_bytes warmgrid_task_parameters(const warmgrid_task* task) { return to_bytes(task->parameters); }
warmgrid_bytes warmgrid_task_code(const warmgrid_task* task) { return to_bytes(task->code); }

size_t warmgrid_task_broadcasts(const warmgrid_task* task) {
  return task->inputs != nullptr ? task->inputs->broadcasts.size() : 0;
}

warmgrid_bytes warmgrid_task_broadcast(warmgrid_task* task, size_t index) {
  const auto* value = input_of(task, index);
  return to_bytes(value != nullptr ? value->bytes : "");
}

const void* warmgrid_task_decoded(warmgrid_task* task, size_t index, warmgrid_decoder decoder,
                                  warmgrid_destructor destructor, void* context) try {
  const auto* value = input_of(task, index);
  if (value == nullptr) return nullptr;
  const std::lock_guard lock(value->mutex);
  auto& decoded = value->decoded[decoder];
  if (!decoded)
    decoded = {decoder(task, to_bytes(value->bytes), context), [destructor, context](void* made) {
                 if (destructor != nullptr) destructor(made, context);
               }};
  return task->failed ? nullptr : decoded.get();
} catch (const std::bad_alloc&) {
  warmgrid_task_fail(task, "the app ran out of memory");
  return nullptr;
}

int warmgrid_task_cancelled(const warmgrid_task* task) {
  return task->cancelled.load(std::memory_order_relaxed) ? 1 : 0;
}

int warmgrid_task_set_result(warmgrid_task* task, const void* data, size_t size) {
  if (!task->failed) task->output.clear();
  return warmgrid_task_append_result(task, data, size);
}

int warmgrid_task_append_result(warmgrid_task* task, const void* data, size_t size) {
  if (task->failed) return -1;
  try {
    if (size <= WARMGRID_MAX_RESULT_BYTES - task->output.size()) {
      if (task->output.empty()) warmgrid::detail::reserve_large(task->output, size);
      if (size > 0) task->output.append(static_cast<const char*>(data), size);
      return 0;
    }
    const std::string message = "the result is larger than the limit of " +
                                std::to_string(WARMGRID_MAX_RESULT_BYTES >> 20) +
                                " MiB for one task; return less, or use smaller shards";
    warmgrid_task_fail(task, message.c_str());
  } catch (const std::bad_alloc&) {
    warmgrid_task_fail(task, "the app ran out of memory for the result");
  }
  return -1;
}

void warmgrid_task::print(bool is_error, std::string_view text) const {
  outbox->add(warmgrid::wire::Printed{number, is_error ? 1U : 0U}, text);
  outbox->flush();
}

void warmgrid_task_fail(warmgrid_task* task, const char* message) {
  if (task->failed) return;
  task->failed = true;
  if (message == nullptr || *message == '\0') message = "the app failed and gave no reason";
  try {
    task->output.assign(message, strnlen(message, max_error_bytes));
  } catch (const std::bad_alloc&) {
    task->output = "out of memory";  // short enough to need no allocation
  }
}
