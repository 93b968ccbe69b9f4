#ifndef TFS_CC_EXAMPLE_ENCODER_TESTING_H_
#define TFS_CC_EXAMPLE_ENCODER_TESTING_H_

#include <string>
#include <vector>

#include "cc/example/encoder.h"

namespace tfs {

// Gives each record no more room than Write() asks for, so the sanitizers see any excess.
inline Status EncodeAll(const Plan& plan, const Batch& batch, std::vector<std::string>* records) {
  TFS_RETURN_IF_ERROR(plan.CheckSizes(batch));
  Encoder encoder;
  for (int64_t row = 0; row < batch.num_rows; ++row) {
    if (row == encoder.block().end) {
      TFS_RETURN_IF_ERROR(encoder.Measure(plan, batch, {row, batch.num_rows}));
    }
    std::vector<char> room(encoder.RecordSize(row) + kWriteSlack);
    records->emplace_back(room.data(), encoder.Write(row, room.data()));
    if (records->back().size() != encoder.RecordSize(row)) {
      return Status(Code::kInternal, "a record is not of its measured size");
    }
  }
  return {};
}

template <typename T>
Column ColumnOf(const std::vector<T>& values, int64_t item_size = 1) {
  Column column;
  column.values = values.data();
  column.num_items = values.size() / item_size;
  column.item_size = item_size;
  return column;
}

template <typename T>
Offsets OffsetsOf(const std::vector<T>& offsets) {
  return {offsets.data(), static_cast<int64_t>(offsets.size()), sizeof(T)};
}

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_ENCODER_TESTING_H_
