// Turns a dataset back into one file: its header, then each shard restored, in order.
#pragma once

#include <string>

#include "protocol/data.pb.h"

namespace warmgrid::formats {

// The bytes to write before the first shard: a single file's own header, or else one that covers all rows.
std::string file_header(const pb::Manifest& manifest);

// Undoes any conversion, so that the shard matches that header.
void restore_shard(const pb::Manifest& manifest, std::string& shard);

}  // namespace warmgrid::formats
