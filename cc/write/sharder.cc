#include "cc/write/sharder.h"

#include <algorithm>

#include "cc/frame/crc32c.h"

namespace tfs {

Status Sharder::AddShard() {
  // There can be very many shards in one step, so each looks whether it should go on.
  TFS_RETURN_IF_ERROR(pipeline_.status());
  if (shards_.size() == kMaxShards) {
    return InvalidArgument("the output needs more than ", kMaxShards, " shards; raise shard_bytes");
  }
  Shard& shard = shards_.emplace_back(options_, pipeline_);
  return shard.Open(shards_.size() - 1);
}

Status Sharder::OpenFirstShards() {
  while (shards_.size() < std::max<size_t>(options_.num_shards, 1)) TFS_RETURN_IF_ERROR(AddShard());
  return {};
}

Status Sharder::Append(std::string_view frames, uint64_t count) {
  if (count == 0) return {};
  framed_bytes_ += frames.size();
  TFS_RETURN_IF_ERROR(OpenFirstShards());
  if (options_.num_shards == 1) return shards_[0].Append(frames, count);
  return options_.num_shards == 0 ? CutBySize(frames, count) : Deal(frames);
}

Status Sharder::Deal(std::string_view frames) {
  while (!frames.empty()) {
    const size_t size = FrameSize(frames.data());
    TFS_RETURN_IF_ERROR(shards_[turn_].Append(frames.substr(0, size), 1));
    frames.remove_prefix(size);
    if (++turn_ == static_cast<size_t>(options_.num_shards)) turn_ = 0;
  }
  return {};
}

Status Sharder::CutBySize(std::string_view frames, uint64_t count) {
  while (shards_.back().framed_bytes() + frames.size() > options_.shard_bytes) {
    Shard& shard = shards_.back();
    size_t size = 0;
    for (uint64_t taken = 0; size < frames.size(); ++taken) {
      const uint64_t filled = shard.framed_bytes() + size;
      const size_t next = FrameSize(frames.data() + size);
      if (filled != 0 && filled + next > options_.shard_bytes) {
        TFS_RETURN_IF_ERROR(shard.Append(frames.substr(0, size), taken));
        count -= taken;
        break;
      }
      size += next;
    }
    // One record that is larger than a shard has the shard to itself.
    if (size == frames.size()) break;
    frames.remove_prefix(size);
    TFS_RETURN_IF_ERROR(shard.Finish());
    TFS_RETURN_IF_ERROR(AddShard());
  }
  return shards_.back().Append(frames, count);
}

Status Sharder::Finish() {
  TFS_RETURN_IF_ERROR(OpenFirstShards());
  if (options_.num_shards == 0) return shards_.back().Finish();
  for (Shard& shard : shards_) {
    TFS_RETURN_IF_ERROR(pipeline_.status());
    TFS_RETURN_IF_ERROR(shard.Finish());
  }
  return {};
}

std::vector<ShardSummary> Sharder::summaries() const {
  std::vector<ShardSummary> summaries;
  for (const Shard& shard : shards_) summaries.push_back(shard.summary());
  return summaries;
}

}  // namespace tfs
