#ifndef TFS_CC_WRITE_SHARD_H_
#define TFS_CC_WRITE_SHARD_H_

#include <cstdint>
#include <memory>
#include <string>

#include "cc/base/bytes.h"
#include "cc/compress/deflate.h"
#include "cc/frame/seek_index.h"
#include "cc/io/file.h"
#include "cc/write/pipeline.h"

namespace tfs {

struct WriterOptions {
  // Shard n is written to <prefix><n>.shard, its seek index to <prefix><n>.seek, and the list of
  // its offsets, if `index` is set, to <prefix><n>.index.
  std::string prefix;
  FileOpener open;  // Two threads may call it at once.
  // Records are dealt to this many shards in turn. If 0, a shard ends before the record that
  // would take it past `shard_bytes`, counted before compression.
  int64_t num_shards = 0;
  uint64_t shard_bytes = UINT64_MAX;
  Compression compression = Compression::kNone;
  int level = 6;
  bool index = false;
  int num_threads = 1;
};

struct ShardSummary {
  uint64_t records = 0;
  uint64_t bytes = 0;   // Of the file.
  uint64_t crc32c = 0;  // Of the file.
  SeekIndexSummary seek_index;
};

// One TFRecord file, and its indexes. Its calls come from commits of the pipeline's kFrame stage.
class Shard {
 public:
  Shard(const WriterOptions& options, Pipeline& pipeline);

  Status Open(size_t number);
  // `frames` is `count` whole frames.
  Status Append(std::string_view frames, uint64_t count);
  // The file is closed, and the summary final, once the kDeflate stage has been committed.
  Status Finish();

  uint64_t framed_bytes() const { return framed_bytes_; }
  const ShardSummary& summary() const { return summary_; }

 private:
  class DeflateTask;

  Status AppendToIndex(std::string_view frames);
  Status Flush(bool last);
  Status WriteFile(std::string_view bytes);
  Status WriteSeekIndex();
  Status CloseFile();

  const WriterOptions& options_;
  Pipeline& pipeline_;
  // It follows from the options alone, so the deflated bytes do not depend on threads or batches.
  const size_t chunk_bytes_;
  size_t number_ = 0;
  std::unique_ptr<File> file_;
  std::unique_ptr<File> seek_file_;
  std::unique_ptr<File> index_file_;
  Buffer pending_;  // The history for deflate, then bytes not yet passed on.
  size_t history_size_ = 0;
  std::string pending_index_;
  uint64_t framed_bytes_ = 0;
  SeekIndexBuilder seek_index_;
  size_t since_restart_ = 0;
  // Only the commits of the kDeflate stage touch these two.
  std::vector<Restart> restarts_;
  DeflateEnvelope envelope_;
  ShardSummary summary_;
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_SHARD_H_
