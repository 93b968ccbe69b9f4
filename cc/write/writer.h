// Threads encode blocks of about 512 KiB straight into their frames, and the blocks go to the files
// in order. Only a fixed number of blocks is under way, which bounds the memory, and a thread that
// must wait for this pipeline works for it. Splits and the shuffle work on finished frames, so they
// serve every source.

#ifndef TFS_CC_WRITE_WRITER_H_
#define TFS_CC_WRITE_WRITER_H_

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "cc/write/held_rows.h"
#include "cc/write/pipeline.h"
#include "cc/write/sharder.h"
#include "cc/write/sorter.h"
#include "cc/write/source.h"
#include "cc/write/splitter.h"

namespace tfs {

// How the records are arranged before they reach the shards. By default they stay as they come.
struct Arrangement {
  struct Split {
    std::string prefix;  // It takes the place of the one in WriterOptions.
    double fraction;
  };

  uint64_t seed = 0;
  uint64_t first_row = 0;  // How many records earlier writes have arranged.
  std::vector<Split> splits;
  std::optional<std::string> split_by;
  bool shuffle = false;
  uint64_t shuffle_bytes = 0;  // As Sorter::Options::memory_bytes.
  // A local path, to which the names of temporary files are added. Unless the records are
  // shuffled, <scratch>splits gets a byte for each, which tells the split that it went to.
  std::string scratch;
};

// Writes batches of records to TFRecord shards. All of it is safe from several threads.
//
// It keeps its first error: every later call returns that. The files are whole only after Close()
// has succeeded. Removing them otherwise is the caller's job.
class RecordWriter {
 public:
  explicit RecordWriter(const WriterOptions& options, const Arrangement& arrangement = {});

  // A batch's records stay together. Returns once `source` is no longer needed, which is when all
  // but a bounded part of it has reached the files.
  Status Append(const RecordSource& source);

  // Encodes columns. It checks their sizes, and its errors count rows from the start of the output.
  // With `lasting`, the plan and the batch's memory stay as they are until Close(), or until a call
  // without it has returned. A shuffle may then leave the rows there until it needs them.
  Status AppendExamples(const Plan& plan, Batch& batch, std::optional<Extras> lasting = {});

  // With `unshuffled`, records that wait for a shuffle all go to the first split, as they came.
  Status Close(bool unshuffled = false);
  // Follows Close().
  std::vector<ShardSummary> shards(size_t split = 0) const {
    return sharders_.at(split).summaries();
  }
  uint64_t framed_bytes(size_t split) const { return sharders_.at(split).framed_bytes(); }

  // Makes every call fail, those in progress too. When it returns, no file is touched again.
  void Fail(const Status& error);

  Status status() { return pipeline_.status(); }

  // What Append() has accepted, and what has been framed so far.
  uint64_t num_appended() const { return num_appended_; }
  uint64_t num_framed() const { return num_framed_; }
  uint64_t framed_bytes() const { return framed_bytes_; }
  // The records that the second pass of a shuffle has dealt with.
  uint64_t num_shuffled() const { return num_shuffled_; }

 private:
  class FrameTask;
  class SortedTask;
  class FinishTask;

  template <typename Step>
  Status Accept(int64_t num_rows, Step step);
  Status AppendPieces(const RecordSource& source);
  template <typename MakeTask>
  Status QueuePieces(const RecordSource& source, RecordSource::Piece piece, MakeTask make_task);
  Status StopHolding();
  Status WriteRun(const RecordSource& run, size_t split);
  Status DrainHeldRows();
  Status PassOnOpenBlock();
  Status DrainSorter(bool unshuffled);
  Buffer TakeBuffer();
  void ReturnBuffer(Buffer buffer);

  std::vector<WriterOptions> options_;  // For each split.
  std::atomic<uint64_t> num_appended_ = 0;
  std::atomic<uint64_t> num_framed_ = 0;
  std::atomic<uint64_t> framed_bytes_ = 0;
  std::atomic<uint64_t> num_shuffled_ = 0;

  std::mutex append_mutex_;
  Buffer open_block_;  // Small batches gather here, with no hand-over between threads.
  uint64_t open_records_ = 0;
  uint64_t num_queued_ = 0;

  std::mutex buffers_mutex_;
  std::vector<Buffer> spare_buffers_;

  std::optional<Splitter> splitter_;
  std::string splits_path_;
  std::unique_ptr<File> splits_file_;
  std::mutex drain_mutex_;
  std::optional<Sorter> sorter_;
  std::optional<HeldRows> held_;  // It has all the rows so far, or else it is empty.
  std::deque<Sharder> sharders_;
  Pipeline pipeline_;  // Last, so that its threads end before anything that they use.
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_WRITER_H_
