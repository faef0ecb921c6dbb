// warmgrid._worker: serves a peer with the functions of warmgrid._serve.
#include <pybind11/pybind11.h>

#include <string_view>

#include "warmgrid/worker.hpp"

namespace warmgrid::python {
namespace {

namespace py = pybind11;
using detail::view_of;

py::bytes bytes_of(warmgrid_bytes bytes) { return {static_cast<const char*>(bytes.data), bytes.size}; }
py::handle object_at(void* pointer) {
  return pointer != nullptr ? py::handle(static_cast<PyObject*>(pointer)) : py::handle(Py_None);
}

void set_result(warmgrid_task* task, const py::bytes& result) {
  const auto bytes = static_cast<std::string_view>(result);
  warmgrid_task_set_result(task, bytes.data(), bytes.size());
}

// The interpreter's lock guards its members.
class Server {
 public:
  explicit Server(py::object hooks) : hooks_(std::move(hooks)) {}

  int serve() {
    const std::unique_ptr<warmgrid_worker, void (*)(warmgrid_worker*)> worker(warmgrid_worker_new(),
                                                                              warmgrid_worker_free);
    if (!worker) throw std::bad_alloc();
    warmgrid_worker_on(worker.get(), "call", enter<void, &Server::call>, this);
    warmgrid_worker_prepare(worker.get(), enter<void*, &Server::prepare>, destroy, this);
    warmgrid_worker_state(
        worker.get(),
        {enter<void*, &Server::make>, enter<void, &Server::save>, enter<void*, &Server::load>, destroy},
        this);
    const py::gil_scoped_release unlocked;
    return warmgrid_worker_serve(worker.get());
  }

 private:
  template <class Result, Result (Server::*method)(warmgrid_task*)>
  static Result enter(warmgrid_task* task, void* context) {
    Server& self = *static_cast<Server*>(context);
    py::gil_scoped_acquire locked;
    // The thread keeps its Python state, and with it its local variables.
    if (thread_local bool is_known = false; !std::exchange(is_known, true)) locked.inc_ref();
    try {
      try {
        return (self.*method)(task);
      } catch (const py::error_already_set& error) {
        warmgrid_task_fail(
            task, self.hooks_.attr("describe")(error.value(), error.trace() ? error.trace() : py::none())
                      .cast<std::string>()
                      .c_str());
      }
    } catch (const std::exception& error) {
      warmgrid_task_fail(task, error.what());
    }
    return Result();
  }

  static void destroy(void* object, void*) {
    const py::gil_scoped_acquire locked;
    object_at(object).dec_ref();
  }

  void* prepare(warmgrid_task* task) {
    const Shard shard(task);
    py::list shape;
    for (const std::uint64_t length : shard.row_shape()) shape.append(length);
    return hooks_
        .attr("prepare")(py::memoryview::from_memory(shard.text()),
                         std::string(element_name(shard.element())), shard.index(), shard.first_row(),
                         shard.rows(), shape, bytes_of(warmgrid_shard_header(task)),
                         static_cast<unsigned char>(shard.delimiter()))
        .release()
        .ptr();
  }

  void call(warmgrid_task* task) {
    const std::string_view code = view_of(warmgrid_task_code(task));
    const py::object function = function_ && code == code_
                                    ? function_
                                    : hooks_.attr("load_function")(bytes_of(warmgrid_task_code(task)));
    if (!function.is(function_)) {
      code_ = code;
      function_ = function;
    }
    set_result(task,
               function(object_at(warmgrid_shard_prepared(task)), bytes_of(warmgrid_task_parameters(task)),
                        object_at(warmgrid_shard_state(task)), warmgrid_task_is_update(task) != 0));
  }

  void* make(warmgrid_task*) { return py::dict().release().ptr(); }
  void save(warmgrid_task* task) {
    set_result(task, hooks_.attr("save_state")(object_at(warmgrid_shard_state(task))));
  }
  void* load(warmgrid_task* task) {
    return hooks_.attr("load_state")(bytes_of(warmgrid_task_parameters(task))).release().ptr();
  }

  py::object hooks_;
  std::string code_;  // the latest, and what it loads as
  py::object function_;
};

}  // namespace
}  // namespace warmgrid::python

PYBIND11_MODULE(_worker, module) {
  module.def("serve", [](const pybind11::object& hooks) { return warmgrid::python::Server(hooks).serve(); });
}
