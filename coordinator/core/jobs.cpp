#include "coordinator/core/jobs.hpp"

#include "protocol/errors.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_jobs = 1024;

}  // namespace

Jobs::Jobs(const SigningKey& grid, const Records& catalog, Parts parts, Time now)
    : the_(parts),
      book_(grid, catalog, parts.journal),
      steered_(book_, seating_, parts.members, parts.sessions, parts.out, now) {}

void Jobs::submit(const Identity& user, const pb::JobOrder& order,
                  std::function<void(JobId, const std::string& error)> then) {
  if (book_.all().size() >= most_jobs) fail("the grid already has {} jobs, which is the limit", most_jobs);
  book_.add(book_.draft(user, order, the_.members.roster().unix_time), 1,
            [this, then = std::move(then)](JobId id, bool is_new, const std::string& error) {
              if (is_new && error.empty()) {
                steered_.open(id, the_.out.now());
                const pb::JobRecord& record = *book_.find(id);
                the_.out.log("{} started job {}, {}", record.user(), raw(id),
                             printable(record.order().name()));
              }
              then(id, error);
            });
}

void Jobs::on_talk(Session& session, pb::JobTalk& talk) {
  if (talk.has_steering()) steered_.steer(session, talk.steering());
  for (pb::Parcel& parcel : *talk.mutable_parcels()) {
    if (parcel.from() == submitter_seat && steered_.submitter_of(JobId{parcel.job()}) == &session)
      seating_.pass_on(parcel);
  }
}

void Jobs::on_message(PeerId peer, pb::FromPeer& message) {
  if (message.parcel_bytes() > 0) seating_.on_parcels_taken(peer, message.parcel_bytes());
  for (pb::Parcel& parcel : *message.mutable_parcels()) {
    const JobId job{parcel.job()};
    const Seating::Seat* sender = seating_.find({job, parcel.from()});
    if (sender == nullptr || sender->peer != peer || parcel.to() != submitter_seat) continue;
    Session* session = steered_.submitter_of(job);
    const std::size_t size = parcel.ByteSizeLong();
    if (session != nullptr && session->backlog() < limits::credit_window && size <= limits::batch_bytes)
      *the_.sessions.talk_to(*session, size).add_parcels() = std::move(parcel);
  }
  for (const pb::SeatReport& report : message.seats()) seating_.on_report(peer, report);
}

void Jobs::on_revoked(const Identity& user) {
  std::vector<JobId> theirs;
  for (const auto& [id, record] : book_.all()) {
    if (record.owner() == user.signing_key.view()) theirs.push_back(id);
  }
  for (const JobId id : theirs) steered_.end(id, "its user's key is revoked");
}

void Jobs::every_second(Time now) {
  steered_.every_second(now);
  seating_.stop_strays([&](JobId job) { return steered_.is_awaited(job); });
}

void Jobs::flush(Time now) {
  for (const pb::SeatReport& news : seating_.take_news(now)) steered_.on_news(news);
  steered_.flush();
}

}  // namespace warmgrid::coordinator
