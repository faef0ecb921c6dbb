// Which bytes of a file a rank sees, and in what units it counts them.
#pragma once

#include <functional>
#include <vector>

#include "jobs/mpi/rank/buffer.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

class FileView {
 public:
  FileView(std::int64_t start, MPI_Datatype unit, MPI_Datatype tile);

  [[nodiscard]] std::int64_t unit_bytes() const { return static_cast<std::int64_t>(unit.bytes()); }
  // Where in the file the byte with this number lies.
  [[nodiscard]] std::int64_t place_of(std::int64_t seen) const;
  // How many units lie before this place.
  [[nodiscard]] std::int64_t units_before(std::int64_t place) const;
  // Calls `take` for each stretch of the file that has these bytes, in order.
  void for_each_stretch(std::int64_t seen, std::int64_t bytes,
                        const std::function<void(std::int64_t place, std::int64_t bytes)>& take) const;

  std::int64_t start;
  Buffer unit;  // these two hold the types
  Buffer tile;

 private:
  struct Run {
    std::int64_t seen;  // before it, in its tile
    std::int64_t place;
    std::int64_t bytes;
  };
  void find_runs();
  [[nodiscard]] const Run& run_with(std::int64_t seen) const;

  std::vector<Run> runs_;
  MPI_Count extent_ = 0;
};

}  // namespace warmgrid::mpi::WARMGRID_MPI
