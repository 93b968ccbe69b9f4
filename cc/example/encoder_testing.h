#ifndef TFS_CC_EXAMPLE_ENCODER_TESTING_H_
#define TFS_CC_EXAMPLE_ENCODER_TESTING_H_

#include <string>
#include <vector>

#include "cc/example/encoder.h"

namespace tfs {

// Gives each block no more room than Write() asks for, so the sanitizers see any excess.
inline Status EncodeAll(const Plan& plan, const Batch& batch, std::vector<std::string>* records) {
  TFS_RETURN_IF_ERROR(plan.CheckSizes(batch));
  Encoder encoder;
  for (int64_t row = 0; row < batch.num_rows;) {
    TFS_RETURN_IF_ERROR(encoder.Measure(plan, batch, {row, batch.num_rows}));
    std::vector<char> room(encoder.block_bytes() + 8 * encoder.block().size() + kWriteSlack);
    TFS_RETURN_IF_ERROR(encoder.Write(8, 0, room.data()));
    for (const char* at = room.data(); row < encoder.block().end; ++row) {
      if (Load<uint64_t>(at) != encoder.RecordSize(row)) {
        return Status(Code::kInternal, "a record is not of its measured size");
      }
      at += 8 + records->emplace_back(at + 8, encoder.RecordSize(row)).size();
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
