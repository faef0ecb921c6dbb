// The asking end of the transfer service: moves blobs in verified chunks, on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "protocol/messages/address.hpp"
#include "protocol/messages/blob.hpp"
#include "protocol/transfer/throttle.hpp"
#include "protocol/trust/keys.hpp"

namespace warmgrid::transfer {

enum class TransferId : std::uint64_t {};

// Transfers of one flow go in order, and flows get equal shares of the line. By default a transfer is in one
// of two flows, for small blobs and for large ones.
enum class Flow : std::uint64_t { by_size, small, large };

struct Outcome {
  SharedBlob blob;    // null when the transfer failed
  std::string error;  // then, why

  // Of a download. They are copied only if the blob has another owner.
  std::string take_bytes() {
    const SharedBlob taken = std::move(blob);
    return taken.use_count() == 1 ? std::move(const_cast<Blob&>(*taken).bytes) : std::string(taken->bytes);
  }
};

// A transfer outlives broken connections and restarts of the origin, and goes on from the chunks that it
// already has. It ends only with the blob, a definite refusal (missing, damaged, no room), or cancel().
// The caller bounds how many it starts: each holds its whole blob in memory.
// Every method may be called from any thread. Callbacks run on the client's thread, and must not block.
class Client {
 public:
  using Done = std::function<void(Outcome)>;
  using Progress = std::function<void(std::uint64_t bytes)>;  // once for each chunk that is received and good

  // Told, several times a second, how long transfers have wanted the origin and had no connection to it. If
  // it returns false they fail.
  using OnBlocked = std::function<bool(Duration outage, const link::Address& origin)>;

  explicit Client(const LinkKeyPair& keys, OnBlocked on_blocked = {}, Throttle* throttle = nullptr);
  // Abandons what is unfinished, with no callback. A callback must not destroy its client.
  ~Client();

  // Transfers that need the origin wait for this. Call it again when the origin moves.
  void set_origin(const link::Endpoint& origin);

  // Takes chunks from all of `holders` at once. The origin is asked when none of them is of use, and
  // until a slow one is connected. A holder whose port is 0 can only be met (meeting.hpp).
  TransferId download(const BlobRef& blob, std::vector<link::Endpoint> holders, Done done,
                      Progress progress = {}, Flow flow = {});
  // Succeeds when the origin has the blob durably. Chunks that it already has are not sent.
  TransferId upload(SharedBlob blob, Done done, Flow flow = {});
  // The callback may still run once if the transfer was just ending.
  void cancel(TransferId transfer);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace warmgrid::transfer
