#ifndef TFS_CC_EXAMPLE_GATHER_H_
#define TFS_CC_EXAMPLE_GATHER_H_

#include <cstdint>
#include <vector>

#include "cc/example/plan.h"

namespace tfs {

struct PickedRow {
  const Batch* batch;
  int64_t row;
};

// A batch of rows that are picked from others. Numbers are copied, and strings are not.
class GatheredBatch {
 public:
  // The rows have passed CheckRows(). It reuses the memory of the rows before.
  void Gather(const Plan& plan, const std::vector<PickedRow>& rows);

  const Batch& batch() const { return batch_; }

 private:
  struct Memory {
    Buffer values;
    std::vector<int64_t> row_offsets;
    std::vector<int64_t> step_offsets;
    std::vector<uint8_t> present;
  };

  void GatherLists(const Entry& entry, const std::vector<PickedRow>& rows);
  template <typename T>
  void GatherScalars(const Entry& entry, const std::vector<PickedRow>& rows);

  Batch batch_;
  std::vector<Range> steps_;    // Of each row, in the column that is being gathered.
  std::vector<Memory> memory_;  // For each column.
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_GATHER_H_
