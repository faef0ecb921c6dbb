#include "jobs/mpi/rank/file_view.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

namespace warmgrid::mpi::WARMGRID_MPI {

FileView::FileView(std::int64_t first, MPI_Datatype unit_type, MPI_Datatype tile_type)
    : start(first), unit(this, 1, unit_type), tile(this, 1, tile_type) {
  require(first >= 0 && unit.bytes() > 0 && tile.bytes() % unit.bytes() == 0, MPI_ERR_ARG,
          "the view starts before the file, or its filetype is not made of its etype");
  MPI_Count lower = 0;
  check(REAL(Type_get_extent_x)(tile_type, &lower, &extent_));
  if (tile.bytes() > 0) find_runs();
}

// A filetype's places only rise. So the real library can mark them in empty memory, whatever made the type.
void FileView::find_runs() {
  MPI_Count lower = 0;
  MPI_Count span = 0;
  check(REAL(Type_get_true_extent_x)(tile.type(), &lower, &span));
  if (std::cmp_equal(span, tile.bytes())) return runs_.push_back({0, lower, span});
  void* const mapped =
      ::mmap(nullptr, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapped != MAP_FAILED, MPI_ERR_NO_MEM, "the filetype is too long");
  const std::shared_ptr<char> marks(static_cast<char*>(mapped),
                                    [span](char* memory) { ::munmap(memory, span); });
  ::madvise(mapped, span, MADV_NOHUGEPAGE);
  Buffer(marks.get() - lower, 1, tile.type()).unpack(std::string(tile.bytes(), '\1'));
  const std::int64_t page = ::getpagesize();
  std::vector<unsigned char> are_touched((span + page - 1) / page, 1);
  ::mincore(mapped, span, are_touched.data());
  std::int64_t seen = 0;
  for (std::int64_t at = 0; at < span; at += (are_touched[at / page] & 1U) != 0 ? 1 : page) {
    if ((are_touched[at / page] & 1U) == 0 || marks.get()[at] == 0) continue;
    if (runs_.empty() || runs_.back().place + runs_.back().bytes != lower + at)
      runs_.push_back({seen, lower + at, 0});
    ++runs_.back().bytes;
    ++seen;
  }
  require(std::cmp_equal(seen, tile.bytes()), MPI_ERR_TYPE, "parts of the filetype overlap");
}

const FileView::Run& FileView::run_with(std::int64_t seen) const {
  require(!runs_.empty() && seen >= 0, MPI_ERR_ARG, "the offset is outside the view");
  return *std::prev(
      std::ranges::upper_bound(runs_, seen % static_cast<std::int64_t>(tile.bytes()), {}, &Run::seen));
}

std::int64_t FileView::place_of(std::int64_t seen) const {
  const Run& run = run_with(seen);
  const auto each = static_cast<std::int64_t>(tile.bytes());
  return start + seen / each * extent_ + run.place + seen % each - run.seen;
}

std::int64_t FileView::units_before(std::int64_t place) const {
  if (runs_.empty()) return 0;
  const std::int64_t most =
      (place / std::max<MPI_Count>(extent_, 1) + 1) * static_cast<std::int64_t>(tile.bytes()) / unit_bytes();
  std::int64_t units = 0;
  for (std::int64_t step = std::int64_t{1} << 62; step > 0; step /= 2) {
    if (step <= most - units && place_of((units + step - 1) * unit_bytes()) < place) units += step;
  }
  return units;
}

void FileView::for_each_stretch(std::int64_t seen, std::int64_t bytes,
                                const std::function<void(std::int64_t, std::int64_t)>& take) const {
  for (const std::int64_t end = seen + bytes; seen < end;) {
    const Run& run = run_with(seen);
    const std::int64_t rest = run.bytes - (seen % static_cast<std::int64_t>(tile.bytes()) - run.seen);
    const std::int64_t size = run.bytes == extent_ ? end - seen : std::min(rest, end - seen);
    take(place_of(seen), size);
    seen += size;
  }
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
