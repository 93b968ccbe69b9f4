// Sorts any amount of records in bounded memory, by a key that follows from each one's number.
// With a key that looks random, that is a uniform shuffle, and the memory has no effect on it.
//
// Records are scattered to buckets by the top bits of their keys, and a bucket that outgrows its
// buffer goes on in a file. The buckets are then sorted one by one. One that is too large for that
// is scattered again, by the next bits.

#ifndef TFS_CC_WRITE_SORTER_H_
#define TFS_CC_WRITE_SORTER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cc/io/file.h"
#include "cc/write/sort_key.h"
#include "cc/write/source.h"

namespace tfs {

// Records of one split, in their final order. It points into a loaded bucket.
class SortedRun : public RecordSource {
 public:
  struct Entry {
    uint64_t key;  // Its top byte is the split.
    const char* frame;
  };

  SortedRun(const Entry* entries, int64_t count, uint64_t record_bytes)
      : entries_(entries), count_(count), record_bytes_(record_bytes) {}

  size_t split() const { return entries_->key >> 56; }
  int64_t num_rows() const override { return count_; }
  Piece Take(int64_t begin, uint64_t bytes) const override;
  Status Frame(Range rows, Buffer* out) const override;

 private:
  friend class Sorter;

  const Entry* const entries_;
  const int64_t count_;
  const uint64_t record_bytes_;
};

// Any number of threads may add to it, and one then drains it. After an error it must not be used
// again.
class Sorter {
 public:
  using Receiver = std::function<Status(const SortedRun&)>;

  struct Options {
    std::string prefix;  // A local path, to which the buckets' names are added.
    // The most that one bucket takes as it is sorted. All in all, three times as much is used.
    uint64_t memory_bytes;
    std::function<Status()> keep_going;  // Asked now and then in a long step.
  };

  Sorter(Options options, SortKey key, int used_bits = 0);

  // Takes whole frames, and overwrites their headers. `splits` has one for each, or is null.
  Status Add(char* frames, uint64_t count, uint64_t first_row, const uint8_t* splits);

  // Gives out all the records, and removes the files as it goes.
  Status Drain(const Receiver& receive);
  // The same, but in the order in which they were added, and as if there were one split.
  Status DrainInOrder(const Receiver& receive);

 private:
  struct Bucket {
    uint64_t count = 0;
    uint64_t file_bytes = 0;
    std::unique_ptr<File> file;
    Buffer tail;  // What follows the file.
  };

  struct Loaded {
    Buffer bytes;
    uint64_t record_bytes = 0;  // On average.
    std::vector<SortedRun::Entry> entries;
  };

  std::string PathOf(size_t bucket) const;
  Status AddTagged(std::string_view frame);
  Status Spill(size_t bucket, std::string_view bytes);
  bool FitsInMemory(size_t bucket) const;
  Status Load(size_t bucket, Loaded* loaded);
  Status ScatterAgain(size_t bucket, const Receiver& receive);
  Status Damaged(size_t bucket) const;

  const Options options_;
  const SortKey key_;
  const int used_bits_;  // The top bits in which all the keys agree.
  const size_t tail_bytes_;
  std::atomic<uint64_t> num_rows_ = 0;
  std::atomic<bool> has_splits_ = false;
  std::vector<Bucket> buckets_;
  std::vector<std::mutex> mutexes_;  // One for each bucket.
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_SORTER_H_
