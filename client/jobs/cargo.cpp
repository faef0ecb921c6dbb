#include "client/jobs/cargo.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "client/formats/format.hpp"
#include "client/installation.hpp"
#include "client/jobs/privacy.hpp"
#include "protocol/platform.hpp"

namespace warmgrid::jobs {
namespace {

constexpr std::size_t most_storing = 64;
constexpr std::uint64_t most_storing_bytes = 48 * MiB;
constexpr std::uint64_t default_send_limit = 1 * GiB;
constexpr int most_datasets = 16;
constexpr int most_file_mounts = 128;  // of one dataset; beyond it their folders are shown

std::string shown_path(const std::string& dataset, const pb::Manifest& manifest,
                       const pb::SourceFile& source) {
  if (source.location().empty() ||
      (source.header().empty() && formats::find_headed_format(manifest.format()) != nullptr))
    fail_input("\"{}\" does not know its original files; put it again, from files and not from a pipe",
               dataset);
  const std::string& path = source.location();
  if (!is_mountable(path))
    fail_input("\"{}\" comes from {}, where a job can have no files; put it from another folder", dataset,
               printable(path));
  return source.compressed() && path.ends_with(".gz") ? path.substr(0, path.size() - 3) : path;
}

}  // namespace

Cargo::Cargo(client::Session& session, Say say)
    : session_(session), say_(std::move(say)), kit_(new_packer()) {
  order_.mutable_platform()->set_processor(this_platform().processor());
  const std::filesystem::path runner = built_in_app("runner");
  add_tool(runner, "runner");
  const Program program = Program::inspect(runner).value();
  for (const auto& [name, path] : program.libraries) add_tool(path, "runtime/" + name);
  order_.mutable_platform()->set_glibc(program.glibc);
}

Packer Cargo::new_packer() {
  return Packer([this](SharedBlob blob) { store(std::move(blob)); });
}

void Cargo::store(SharedBlob blob) {
  const BlobRef ref = blob->ref;
  if (!seen_.insert(ref.hash).second) return;
  pins_.emplace_back(session_.store(std::move(blob), false), ref.size);
  sending_bytes_ += ref.size;
  while (pins_.size() - settled_ >= most_storing || sending_bytes_ > most_storing_bytes) settle_one();
}

void Cargo::settle_one() {
  const auto& [pin, size] = pins_[settled_++];
  sending_bytes_ -= size;
  pin.wait();
}

void Cargo::add_tree(const pb::Tree& tree) {
  auto blob = std::make_shared<const Blob>(Blob::of(tree.SerializeAsString()));
  blob->ref.write_to(*grant_.add_trees());
  store(std::move(blob));
}

std::string Cargo::add_tool(const std::filesystem::path& file, const std::string& name) {
  std::string path = fmt::format("{}/{}", kit_folder, name);
  if (placed_.insert(path).second) kit_.add_file(open_file(file, O_RDONLY).get(), path);
  return path;
}

std::string Cargo::add_program(const std::filesystem::path& file, const Program& program) {
  for (const auto& [name, path] : program.libraries)
    add_tool(path, "lib/" + std::filesystem::path(name).filename().string());
  order_.mutable_platform()->set_glibc(std::max(order_.platform().glibc(), program.glibc));
  return add_tool(file, "programs/" + file.filename().string());
}

void Cargo::add_dataset(const std::string& name) {
  if (std::ranges::count(order_.datasets(), name) > 0) return;
  if (order_.datasets_size() >= most_datasets) fail_input("a job can have {} datasets", most_datasets);
  order_.add_datasets(name);
  pb::Call call;
  call.mutable_open()->set_name(name);
  const pb::Manifest manifest =
      datasets_.emplace_back(session_.call(std::move(call))).wait().opened().manifest();
  if (manifest.files().empty()) fail_input("\"{}\" was put from memory, so it has no files to show", name);

  pb::Tree tree = new_packer().tree;
  std::set<std::string> mounts;
  auto shard = manifest.shards().begin();
  for (const pb::SourceFile& source : manifest.files()) {
    pb::Tree::File file;
    file.set_path(shown_path(name, manifest, source));
    file.set_head(source.header());
    file.set_swap_unit(source.swap_unit());
    for (std::uint32_t i = 0; i < source.shards() && shard != manifest.shards().end(); ++i)
      *file.add_parts() = shard++->blob();
    if (!placed_.insert(file.path()).second) continue;
    std::error_code absent;
    if (source.compressed())
      say_(fmt::format("note: the job sees {} decompressed, as {}", source.location(), file.path()));
    else if (const auto size = std::filesystem::file_size(file.path(), absent);
             !absent && size != size_of(file))
      say_(fmt::format("warning: {} has changed since it was put as \"{}\"; peers get it as it was",
                       file.path(), name));
    const std::string parent = std::filesystem::path(file.path()).parent_path();
    mounts.insert(manifest.files_size() > most_file_mounts && is_mountable(parent) ? parent : file.path());
    *tree.add_files() = std::move(file);
  }
  tree.mutable_mounts()->Assign(mounts.begin(), mounts.end());
  add_tree(tree);
}

void Cargo::add_folder(const std::filesystem::path& folder, const std::vector<std::string>& named,
                       std::size_t variables) {
  if (!is_mountable(folder.string()))
    fail_input(
        "a job cannot start in {}, which peers have for themselves; submit it from a folder of your own",
        printable(folder.string()));
  const char* limit = std::getenv("WARMGRID_SEND_LIMIT");
  const Selection selection =
      select_files(folder, named, placed_, limit != nullptr ? parse_size(limit) : default_send_limit);
  constexpr std::size_t most_warnings = 5;
  for (std::size_t i = 0; i < std::min(selection.warnings.size(), most_warnings); ++i)
    say_("warning: " + selection.warnings[i]);
  std::string text = fmt::format("sending {} ({}) from {} and {}, which volunteers can read",
                                 count_of(selection.files, "file"), format_size(selection.bytes),
                                 folder.string(), count_of(variables, "environment variable"));
  if (selection.left_behind > 0)
    text += fmt::format("; {} hidden or ignored stay here", selection.left_behind);
  if (selection.only_named) text += "; from a home or shared folder, only files that the job names go";
  say_(text);

  Packer packer = new_packer();
  packer.tree.add_mounts(folder);
  for (const std::filesystem::directory_entry& entry : selection.entries) {
    if (entry.is_symlink())
      packer.add_link(entry.path(), std::filesystem::read_symlink(entry));
    else if (entry.is_directory())
      packer.add_folder(entry.path());
    else if (const Fd file(::open(entry.path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
             file)
      packer.add_file(file.get(), entry.path());
    else if (errno != ENOENT)
      fail_errno("cannot read {}", printable(entry.path().string()));
  }
  add_tree(packer.tree);
}

pb::JobOrder Cargo::seal(const std::string& name, const pb::Orders& orders) {
  add_tree(kit_.tree);
  while (settled_ < pins_.size()) settle_one();
  grant_.set_orders(orders.SerializeAsString());
  grant_.set_nonce(random_bytes<Nonce>().str());
  *order_.mutable_proof() = sign_job(session_.credentials(), grant_);
  order_.set_name(name);
  return order_;
}

}  // namespace warmgrid::jobs
