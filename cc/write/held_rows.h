// A shuffle of batches that stay in memory until the end. Their rows are gathered in the order that
// the Sorter would give their records, and so no record is written twice.

#ifndef TFS_CC_WRITE_HELD_ROWS_H_
#define TFS_CC_WRITE_HELD_ROWS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "cc/io/mapped_files.h"
#include "cc/write/sort_key.h"
#include "cc/write/source.h"

namespace tfs {

// What a batch points to besides its owner's memory, such as bitmaps that were unpacked.
struct Extras {
  std::shared_ptr<const void> memory;
  uint64_t bytes = 0;
};

class HeldRows {
 public:
  using RunReceiver = std::function<Status(const RecordSource&, size_t split)>;

  // It takes up to `memory_bytes` of its own.
  HeldRows(SortKey key, uint64_t memory_bytes) : key_(key), spare_bytes_(memory_bytes) {}

  int64_t num_rows() const { return starts_.back(); }

  // Whether the batch fits the memory and the earlier ones, and is quick to read at random.
  bool CanHold(const Plan& plan, const Batch& batch, const Extras& extras) const;
  // The plan, and the memory of the batch, must outlive this.
  Status Hold(const Plan& plan, const Batch& batch, Extras extras);

  // Gives out the batches as they came.
  Status DrainInOrder(const std::function<Status(const RecordSource&)>& receive) const;
  // Gives out the rows of each split in their final order. `splits` has one for each row, or is
  // empty. The pieces have about `piece_bytes`.
  Status Drain(const std::vector<uint8_t>& splits, uint64_t piece_bytes,
               const RunReceiver& receive) const;

 private:
  class Run;

  static uint64_t BytesToHold(const Batch& batch, const Extras& extras);

  const SortKey key_;
  const MappedFiles mapped_files_;
  uint64_t spare_bytes_;
  const Plan* plan_ = nullptr;
  std::deque<Batch> batches_;
  std::vector<int64_t> starts_ = {0};  // The number of each batch's first row.
  std::vector<Extras> extras_;
  uint64_t record_bytes_ = 0;  // An estimate for all the rows.
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_HELD_ROWS_H_
