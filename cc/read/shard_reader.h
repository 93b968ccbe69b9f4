#ifndef TFS_CC_READ_SHARD_READER_H_
#define TFS_CC_READ_SHARD_READER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "cc/frame/seek_index.h"

namespace tfs {

// What a manifest, or an earlier scan, says of a file.
struct ShardDescription {
  // In place of the checksum, where only the number of records was listed.
  static constexpr uint64_t kNoChecksum = UINT64_MAX;

  std::string path;
  Compression compression = Compression::kNone;
  uint64_t records = 0;
  uint64_t bytes = 0;
  uint64_t crc32c = 0;
  uint64_t stream_bytes = 0;  // Before compression. An estimate will do.
  // If this is 1 or more, the file is the first of that many to which records were dealt in turn.
  uint64_t dealt_to = 0;
  std::string index_path;  // Empty if no seek index was stored.
  SeekIndexSummary index;
  // Whether the index is a saved scan, and not one that was written with the file.
  bool index_is_scan = false;
};

// Reads any records of one file, and only if they are the ones that its description stands for.
// Safe from any number of threads, and in a forked child.
class ShardReader {
 public:
  // `total_file_bytes` is as for FileScan::BuildIndex(). `index` may be null.
  ShardReader(ShardDescription description, ReadableOpener open, uint64_t total_file_bytes,
              std::unique_ptr<SeekIndex> index);
  ~ShardReader() { delete index_.load(); }

  const ShardDescription& description() const { return description_; }
  bool is_remote() const { return file_->is_remote(); }

  // Reads records into `memory`, and sets a pointer to the frame of each. The frames lie within
  // the memory and have kReadSlack bytes after them, but their CRCs are still to be checked.
  Status Read(Range records, Buffer* memory, const char** frames) const;

  // It loads the index. If that fails, it goes by the description, and Read() gives the error.
  Weight Weigh(Range records) const;
  // Returns true once, if the index is still to be fetched or to be made by a scan.
  bool ClaimSlowIndex() const;

  // Checks all of the stored index against the file.
  Status VerifyIndex() const;

  Status Damaged(int64_t record, std::string_view problem) const;

 private:
  Status GetIndex(int64_t record, const SeekIndex** index) const;
  Status LoadIndex(std::unique_ptr<SeekIndex>* index) const;
  Status ScanForIndex(std::unique_ptr<SeekIndex>* index) const;
  Status Limit(Extent* extent) const;
  Status ReadBytes(const SeekIndex& index, const Extent& extent, const Restart& start,
                   std::string_view window, char* out, size_t* count) const;
  Status IndexError(int64_t record, const Status& status) const;
  Status Diagnose(int64_t record, const Span& span, std::string_view bytes,
                  const Status& read) const;

  const ShardDescription description_;
  const ReadableOpener open_;
  const uint64_t total_file_bytes_;
  const std::unique_ptr<ReadableFile> file_;
  mutable std::atomic<const SeekIndex*> index_;
  mutable std::atomic<int> loading_process_ = 0;
  mutable std::atomic<bool> is_claimed_ = false;
  mutable std::atomic<bool> has_failed_to_weigh_ = false;
};

}  // namespace tfs

#endif  // TFS_CC_READ_SHARD_READER_H_
