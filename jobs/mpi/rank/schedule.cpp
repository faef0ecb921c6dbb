#include "jobs/mpi/rank/schedule.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

void check_size(const Receive& receive) {
  require(!receive.mistake, MPI_ERR_TRUNCATE, "the ranks disagree on the size of the data, or on the call");
}

}  // namespace

std::shared_ptr<Receive> Schedule::advance(std::size_t& next) const {
  Matcher& matcher = the_rank().matcher;
  while (next < steps_.size()) {
    const Step& step = steps_[next++];
    if (step.kind == Step::work) step.local();
    if (step.kind == Step::send) matcher.send(step.other, context_, step.tag, *step.buffer);
    if (step.kind != Step::receive) continue;
    std::shared_ptr<Receive> awaited = matcher.post({context_, step.other, step.tag}, *step.buffer);
    if (!awaited->done) return awaited;
    check_size(*awaited);
  }
  return nullptr;
}

void Schedule::run() {
  for (std::size_t next = 0; const std::shared_ptr<Receive> awaited = advance(next);) {
    the_rank().matcher.settle([&] { return awaited->done; }, true);
    check_size(*awaited);
  }
}

void Schedule::go_on(const std::shared_ptr<Schedule>& schedule, std::size_t next,
                     const std::shared_ptr<Receive>& end) {
  std::shared_ptr<Receive> awaited;
  try {
    if (!end->mistake) awaited = schedule->advance(next);
  } catch (const Mistake& mistake) {
    end->mistake = mistake;
  }
  end->done = !awaited;
  if (!awaited) return;
  awaited->then = [schedule, next, end, awaited] {
    end->mistake = awaited->mistake;
    go_on(schedule, next, end);
  };
}

Request Schedule::start(const std::shared_ptr<Schedule>& schedule) {
  auto end = std::make_shared<Receive>();
  go_on(schedule, 0, end);
  return {schedule->handle, schedule->among_, std::move(end)};
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
