// The coordinator with no I/O: events and the time go in, and actions come out.
#pragma once

#include <memory>

#include "coordinator/core/interface.hpp"

namespace warmgrid::coordinator {

class Core {
 public:
  // Throws if the catalog is not this grid's.
  Core(const Settings& settings, const Credentials& credentials, const Startup& startup, Time now);
  ~Core();

  void handle(const Event& event, Time now);
  // Call it after each batch of events: rounds that arrived together share a frame.
  Output flush(Time now);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace warmgrid::coordinator
