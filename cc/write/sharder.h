#ifndef TFS_CC_WRITE_SHARDER_H_
#define TFS_CC_WRITE_SHARDER_H_

#include <deque>
#include <vector>

#include "cc/write/shard.h"

namespace tfs {

inline constexpr size_t kMaxShards = 99999;

// Decides which shard each record goes to. Its calls come from commits of the kFrame stage.
class Sharder {
 public:
  Sharder(const WriterOptions& options, Pipeline& pipeline)
      : options_(options), pipeline_(pipeline) {}

  // `frames` is `count` whole frames.
  Status Append(std::string_view frames, uint64_t count);
  // Even with no records there is a shard.
  Status Finish();

  std::vector<ShardSummary> summaries() const;
  uint64_t framed_bytes() const { return framed_bytes_; }

 private:
  Status AddShard();
  Status OpenFirstShards();
  Status Deal(std::string_view frames);
  Status CutBySize(std::string_view frames, uint64_t count);

  const WriterOptions& options_;
  Pipeline& pipeline_;
  std::deque<Shard> shards_;
  size_t turn_ = 0;
  uint64_t framed_bytes_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_SHARDER_H_
