// An app in plain C. Its prepare hook counts a shard's lines.
#include <stdio.h>
#include <stdlib.h>

#include "warmgrid/worker.h"

static void* count_lines(warmgrid_task* task, void* context) {
  (void)context;
  const warmgrid_bytes shard = warmgrid_shard_bytes(task);
  uint64_t* lines = calloc(1, sizeof *lines);
  if (lines == NULL || warmgrid_shard_element(task) != WARMGRID_TEXT) {
    warmgrid_task_fail(task, "not text");
    return lines;
  }
  for (size_t i = 0; i < shard.size; ++i) *lines += ((const char*)shard.data)[i] == '\n';
  return lines;
}

static void forget_lines(void* lines, void* context) {
  fputs(context, stderr);
  free(lines);
}

// Each of the parameters, times the number of lines.
static void scale(warmgrid_task* task, void* context) {
  (void)context;
  const warmgrid_bytes parameters = warmgrid_task_parameters(task);
  const double* factors = parameters.data;
  const uint64_t* lines = warmgrid_shard_prepared(task);
  warmgrid_task_set_result(task, "replaced", 8);
  warmgrid_task_set_result(task, NULL, 0);
  if ((uintptr_t)factors % _Alignof(max_align_t) != 0) warmgrid_task_fail(task, "misaligned");
  if (parameters.size == 0) warmgrid_task_fail(task, "no factors");
  for (size_t i = 0; i < parameters.size / sizeof *factors; ++i) {
    const double product = factors[i] * (double)*lines;
    warmgrid_task_append_result(task, &product, sizeof product);
  }
  if (parameters.size == 0) warmgrid_task_set_result(task, "too late", 8);
}

int main(void) {
  warmgrid_worker* worker = warmgrid_worker_new();
  if (worker == NULL || warmgrid_worker_on(worker, "scale", scale, NULL) != 0) return 1;
  if (warmgrid_worker_on(worker, "scale", scale, NULL) == 0) return 1;
  warmgrid_worker_prepare(worker, count_lines, forget_lines, "forgotten\n");
  const int status = warmgrid_worker_serve(worker);
  warmgrid_worker_free(worker);
  return status;
}
