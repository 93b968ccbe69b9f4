#ifndef TFS_CC_RECORD_WRITER_H_
#define TFS_CC_RECORD_WRITER_H_

#include <atomic>
#include <mutex>
#include <vector>

#include "cc/record/pipeline.h"
#include "cc/record/sharder.h"
#include "cc/record/source.h"

namespace tfs {

// Writes batches of records to TFRecord shards. All of it is safe from several threads.
//
// It keeps its first error: every later call returns that. The files are whole only after Close()
// has succeeded. Removing them otherwise is the caller's job.
class RecordWriter {
 public:
  explicit RecordWriter(WriterOptions options);

  // A batch's records stay together. Returns once `source` is no longer needed, which is when all
  // but a bounded part of it has reached the files.
  Status Append(const RecordSource& source);

  // Encodes columns. It checks their sizes, and its errors count rows from the start of the output.
  Status AppendExamples(const Plan& plan, Batch& batch);

  Status Close(std::vector<ShardSummary>* shards);

  // Makes every call fail, those in progress too. When it returns, no file is touched again.
  void Fail(const Status& error) { pipeline_.Fail(error); }

  Status status() { return pipeline_.status(); }

  // What Append() has accepted, and what has been framed so far.
  uint64_t num_appended() const { return num_appended_; }
  uint64_t num_framed() const { return num_framed_; }
  uint64_t framed_bytes() const { return framed_bytes_; }

 private:
  class FrameTask;

  Status AppendPieces(const RecordSource& source);
  Status PassOnOpenBlock(bool last);
  Buffer TakeBuffer();
  void ReturnBuffer(Buffer buffer);

  const WriterOptions options_;
  std::atomic<uint64_t> num_appended_ = 0;
  std::atomic<uint64_t> num_framed_ = 0;
  std::atomic<uint64_t> framed_bytes_ = 0;

  std::mutex append_mutex_;
  Buffer open_block_;  // Small batches gather here, with no hand-over between threads.
  uint64_t open_records_ = 0;

  std::mutex buffers_mutex_;
  std::vector<Buffer> spare_buffers_;

  Sharder sharder_;
  Pipeline pipeline_;  // Last, so that its threads end before anything that they use.
};

}  // namespace tfs

#endif  // TFS_CC_RECORD_WRITER_H_
