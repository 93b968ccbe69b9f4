// The one shape that every input is reduced to: values, optional offsets, optional presence.

#ifndef TFS_CC_EXAMPLE_COLUMN_H_
#define TFS_CC_EXAMPLE_COLUMN_H_

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/base/bytes.h"
#include "cc/base/range.h"

namespace tfs {

// The numbers are TensorFlow's DataType.
enum class ValueType : int32_t {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kUInt16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kUInt32 = 22,
  kUInt64 = 23,
};

// Part i of something runs from (*this)[i] to (*this)[i + 1].
struct Offsets {
  const void* data = nullptr;
  int64_t size = 0;
  int64_t width = 0;  // 4 or 8 bytes an entry; 0 if there are no offsets.

  explicit operator bool() const { return width != 0; }
  int64_t operator[](int64_t i) const {
    return width == 8 ? Load<int64_t>(data, i) : Load<int32_t>(data, i);
  }
  // Where some parts lie. Whatever the entries hold, the result is within `limit`.
  Range Span(Range parts, int64_t limit) const {
    const int64_t begin = std::clamp<int64_t>((*this)[parts.begin], 0, limit);
    return {begin, std::clamp((*this)[parts.end], begin, limit)};
  }
};

// One feature's values for a batch of rows. It owns nothing.
//
// The values come in `num_items` items of `item_size` values each. A row of a plain feature is a
// run of items. A row of a feature list is a run of steps, and a step is a run of items.
//
// The sizes must be true of the memory. What the memory holds, the offsets included, is checked.
// Another thread may change that after the check, so no look-up here leaves the memory.
struct Column {
  // Numbers, or std::string_view, or (with `byte_offsets`) strings laid end to end.
  const void* values = nullptr;
  int64_t num_items = 0;
  int64_t item_size = 1;

  Offsets byte_offsets;  // num_items * item_size + 1 entries.
  int64_t num_bytes = 0;

  Offsets row_offsets;
  int64_t row_size = 1;  // The length of every row's run, if there are no row offsets.
  Offsets step_offsets;  // Without them, a step is one item.

  const uint8_t* present = nullptr;  // A byte for each row; null if no row is missing.

  bool Has(int64_t row) const { return present == nullptr || present[row] != 0; }

  // What the rows index: the steps of a feature list, or else the items.
  int64_t num_steps() const { return step_offsets ? step_offsets.size - 1 : num_items; }

  Range StepsOf(Range rows) const {
    if (row_offsets) return row_offsets.Span(rows, num_steps());
    return {rows.begin * row_size, rows.end * row_size};
  }

  Range ValuesOf(Range steps) const {
    if (step_offsets) steps = step_offsets.Span(steps, num_items);
    return {steps.begin * item_size, steps.end * item_size};
  }

  const char* Float64At(int64_t i) const {
    return static_cast<const char*>(values) + i * sizeof(double);
  }

  std::string_view String(int64_t i) const {
    if (!byte_offsets) return static_cast<const std::string_view*>(values)[i];
    const Range bytes = byte_offsets.Span({i, i + 1}, num_bytes);
    return {static_cast<const char*>(values) + bytes.begin, static_cast<size_t>(bytes.size())};
  }
};

struct Batch {
  std::vector<Column> columns;  // In the order in which the plan was given its features.
  int64_t num_rows = 0;
  int64_t first_row = 0;  // What messages call row 0.
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_COLUMN_H_
