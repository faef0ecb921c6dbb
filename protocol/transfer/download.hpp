// One blob on its way in, from its holders or else from the origin.
#pragma once

#include <deque>
#include <list>
#include <vector>

#include "protocol/transfer/buffers.hpp"
#include "protocol/transfer/transfer.hpp"

namespace warmgrid::transfer {

// Each source claims a chunk whenever its channel has room, so the faster ones do more of the work.
class Download final : public Transfer {
 public:
  Download(const BlobRef& blob, const std::vector<link::Endpoint>& holders, Buffers& buffers,
           Client::Progress progress);

  void advance(Channels& channels, Time now) override;

 private:
  // What has been asked of a source since its last setback. Replies to an attempt that is gone are ignored.
  struct Attempt {
    std::uint64_t breaks = 0;        // of the channel, at the start
    bool listed = false;             // the source has shown that it has the blob and lets us read it
    bool stalled = false;            // its claims have been put up for others as well
    std::deque<std::size_t> claims;  // in the order asked
    std::uint64_t asked_to = 0;      // an offset in the blob, within the last claim
    std::string partial;             // the pieces that have come of the first claim
    Time last_progress;
  };

  struct Source {
    std::optional<link::Endpoint> holder;  // empty for the origin
    std::shared_ptr<Channel> channel;
    std::shared_ptr<Attempt> attempt;
    std::uint64_t refusals = 0;  // of the channel, as last seen
    Time first_denied = never;   // since its last good chunk
    Time first_setback = never;  // likewise
    Time rests_until;
    std::vector<std::size_t> unchecked = {};  // chunks that it has given
    bool dropped = false;
  };

  void use_origin_if_needed(Channels& channels, Time now);
  void review(Source& source, Channels& channels, Time now);
  void ask_for_list(Source& source);
  void ask_for_pieces(Source& source, Time now);
  bool claim_chunk(Attempt& attempt, Time now);
  void ask(Source& source, const Request& request, std::function<void(std::string_view)> on_data);

  void take_list(Source& source, std::string_view list);
  void take_piece(Source& source, std::uint64_t offset, std::uint64_t length, std::string_view piece);
  void take_refusal(Source& source, Reply::Status status, std::string_view data);
  void take_setback(Source& source, Time now);
  void take_denial(Source& source, Time now);
  // Drops the source if it has given a wrong chunk.
  void check_chunks(Source& source);
  void end_if_whole();

  void release_claims(const Attempt& attempt);
  void end_attempt(Source& source);
  void drop(Source& source, std::string_view reason);
  void drop_as_damaged(Source& source);

  BlobRef ref_;
  Buffers& buffers_;
  std::shared_ptr<Blob> blob_;  // once the chunk list has come
  Client::Progress progress_;
  std::list<Source> sources_;
  Time started_ = never;
  std::string origin_error_;
  bool has_list_ = false;
  std::vector<bool> had_;    // by chunk
  std::size_t lacking_ = 0;  // or unchecked
  std::deque<std::size_t> unclaimed_;
};

}  // namespace warmgrid::transfer
