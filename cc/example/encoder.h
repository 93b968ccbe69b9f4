#ifndef TFS_CC_EXAMPLE_ENCODER_H_
#define TFS_CC_EXAMPLE_ENCODER_H_

#include <cstdint>
#include <vector>

#include "cc/base/status.h"
#include "cc/example/column.h"
#include "cc/example/plan.h"

namespace tfs {

// Encodes Examples and SequenceExamples a block of rows at a time: Measure() checks and sizes the
// block column by column, then Write() emits it row by row and checks only the sizes of lists.
//
// It holds only scratch space, which later blocks reuse. Each thread needs its own.
class Encoder {
 public:
  // Measures a block that starts at `rows.begin` and is small enough to stay in cache.
  // `rows` is not empty, and the batch has passed Plan::CheckSizes(). Both the plan and the batch
  // must outlive the calls to Write().
  Status Measure(const Plan& plan, const Batch& batch, Range rows);

  Range block() const { return block_; }
  uint64_t block_bytes() const { return block_bytes_; }
  size_t RecordSize(int64_t row) const { return RecordSizeAt(row - block_.begin); }

  // Writes the block's records, each between `header` and `footer` free bytes. A header, if there
  // is one, starts with the record's size in 64 bits. Needs room for all that and kWriteSlack.
  // Fails if another thread has changed the size of a row since it was measured.
  Status Write(size_t header, size_t footer, char* out);

 private:
  friend class ThreadEncoder;

  Status MeasureColumn(const Entry& entry, Cell* cells, uint64_t* sizes);
  const uint8_t* FindRoundedRows(const Column& column, bool one_value_each);
  uint64_t MeasureSteps(const Entry& entry, const Column& column, Range steps);
  Status TooLarge(int64_t index) const;
  uint64_t RecordSizeAt(int64_t index) const;

  char* WriteLongEntry(const Entry& entry, const Cell& cell, int64_t row, char* out);

  const Plan* plan_ = nullptr;
  const Batch* batch_ = nullptr;
  Range block_ = {0, 0};
  uint64_t block_bytes_ = 0;
  const Entry* changed_ = nullptr;

  // A cell for each entry and row, `stride_` to an entry. A cell holds its whole value if that is
  // short. Otherwise its size is kMissing or kLong.
  std::vector<Cell> cells_;
  size_t stride_ = 0;
  // For each row, the size of the Features message and of the FeatureLists message.
  std::vector<uint64_t> context_sizes_;
  std::vector<uint64_t> lists_sizes_;
  std::vector<uint32_t> step_payloads_;
  Buffer encoded_;  // The payloads of integers that were encoded to learn their size.
  std::vector<uint8_t> rounded_rows_;
};

// Lends out the calling thread's encoder, so that a small batch allocates nothing for encoding.
class ThreadEncoder {
 public:
  ThreadEncoder();
  ~ThreadEncoder();

  Encoder* operator->() const { return encoder_; }

 private:
  Encoder* encoder_;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_ENCODER_H_
