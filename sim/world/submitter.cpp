#include "sim/world/submitter.hpp"

#include "protocol/jobs/batch.hpp"
#include "protocol/trust/grant.hpp"

namespace warmgrid::sim {
namespace {

constexpr std::uint64_t submitter_stream = 400;
constexpr std::size_t most_units = 200;

}  // namespace

pb::JobOrder simulated_job(const DriverHost& user, Time now, std::optional<pb::Batch> batch, int seconds,
                           int status) {
  pb::JobOrder order;
  pb::SignedOrders orders;
  if (batch) {
    if (batch->steps().empty()) batch->add_steps();
    for (pb::Step& step : *batch->mutable_steps()) {
      step.mutable_needs()->set_tasks(std::max(step.needs().tasks(), 1U));
      step.mutable_needs()->set_cpus_per_task(1);
    }
    *order.mutable_batch() = *orders.mutable_script()->mutable_batch() = *batch;
  }
  pb::JobGrant grant;
  grant.set_orders(orders.SerializeAsString());
  grant.set_links(!batch);
  grant.set_nonce(fmt::format("{} {} {}", seconds, status, now.time_since_epoch().count()));
  grant.set_expires(unix_time_at(now + std::chrono::days{90}));
  *order.mutable_proof() = sign_job(user.credentials(), grant);
  order.mutable_platform()->set_processor("sim");
  order.set_name("job");
  order.set_expires(grant.expires());
  return order;
}

Submitter::Submitter(World& world, std::uint64_t seed, Duration period, std::uint32_t widest)
    : world_(world),
      host_(world.add_driver("submitter")),
      random_(seed, submitter_stream),
      period_(period),
      widest_(widest) {
  host_.start();
  host_.after(random_.exponential(period_), [this] { tick(); });
}

void Submitter::tick() {
  if (!asking_ || units_ >= most_units) return;
  host_.after(random_.exponential(period_), [this] { tick(); });
  pb::Batch batch;
  batch.add_steps()->mutable_needs()->set_tasks(random_.chance(0.3) ? 1 + random_.below(widest_) : 1);
  for (std::uint32_t index = 0; random_.chance(0.6); ++index) batch.add_array(index);
  batch.set_throttle(random_.below(3));
  if (last_job_ != 0 && random_.chance(0.3)) {
    pb::Dependency& dependency = *batch.add_after();
    dependency.set_kind(pb::Dependency::OK);
    dependency.set_job(last_job_);
    dependency.set_whole(true);
  }
  pb::Call call;
  *call.mutable_job() =
      simulated_job(host_, world_.timeline.now(), batch, static_cast<int>(random_.below(30)));
  ++unanswered_;
  host_.call(call, [this, units = unit_count(batch)](RequestNumber number, const client::CallState& state) {
    --unanswered_;
    if (!state.error) {
      units_ += units;
      last_job_ = state.reply->job();
    } else if (std::string_view(state.error->what()).find("no space left") == std::string_view::npos) {
      world_.oracle.violation("a job was refused: {}", state.error->what());
    }
    host_.release(number);
  });
}

std::string Submitter::awaited() {
  if (unanswered_ > 0) return "a job is not yet accepted";
  pb::Call call;
  call.mutable_list_jobs()->set_ended_too(true);
  const pb::Reply reply = world_.ask(call);
  for (const pb::JobRow& row : reply.jobs().rows()) {
    if (row.state() != pb::Progress::COMPLETED)
      return fmt::format("job {} is {}: {}", row.id(), pb::Progress::State_Name(row.state()), row.why());
  }
  if (reply.jobs().rows().size() != static_cast<int>(units_))
    return fmt::format("{} jobs are listed, of {} accepted", reply.jobs().rows_size(), units_);
  return {};
}

}  // namespace warmgrid::sim
