#include "peer/core/workers/broadcasts.hpp"

namespace warmgrid::peer {

bool Broadcasts::provide(const std::vector<BlobRef>& blobs, const RoundName& round, Process* process) {
  bool has_all = true;
  for (const BlobRef& blob : blobs) {
    const auto [entry, is_new] = values_.try_emplace(blob.hash, Value{blob.size});
    Value& value = entry->second;
    value.used = ++last_use_;
    if (is_new) exchange_.load(round, blob);
    if (value.content && process != nullptr && process->is_ready())
      process->write_with(std::exchange(value.content, {}), wire::Broadcast{value.number = ++last_number_});
    has_all &= value.number != 0;
  }
  return has_all;
}

void Broadcasts::write_uses(const std::vector<BlobRef>& blobs, Process& process) const {
  for (const BlobRef& blob : blobs) process.write(wire::Use{values_.at(blob.hash).number});
}

void Broadcasts::on_loaded(const event::ParametersLoaded& loaded) {
  const auto entry = values_.find(loaded.blob);
  if (entry == values_.end() || entry->second.number != 0 || entry->second.content) return;
  entry->second.content = loaded.content;
  if (!loaded.content) values_.erase(entry);
}

void Broadcasts::on_process_ended() {
  std::erase_if(values_, [](const auto& entry) { return entry.second.number != 0; });
}

void Broadcasts::drop(const Hash& hash, Process* process) {
  const std::uint64_t number = values_.extract(hash).mapped().number;
  if (number != 0 && process != nullptr) process->write(wire::Forget{number});
}

void Broadcasts::trim(const std::set<Hash>& wanted, Process* process) {
  std::map<std::uint64_t, Hash, std::greater<>> by_use;
  for (const auto& [hash, value] : values_) {
    if (!wanted.contains(hash)) by_use.emplace(value.used, hash);
  }
  std::uint64_t bytes = 0;
  for (std::size_t kept = 0; const auto& [used, hash] : by_use) {
    bytes += values_.at(hash).size;
    ++kept;
    if (kept > always_kept && (kept > most_kept || bytes > most_kept_bytes)) drop(hash, process);
  }
}

void Broadcasts::clear(Process* process) {
  while (!values_.empty()) drop(Hash(values_.begin()->first), process);
}

}  // namespace warmgrid::peer
