#include "cc/example/checks.h"

#include "cc/example/float64.h"

namespace tfs {
namespace {

enum class Order { kBroken, kRising, kConsecutive };

// Branch-free, so that the compiler vectorises it.
template <typename T>
Order OrderAs(const void* offsets, Range parts) {
  uint64_t signs = 0;
  uint64_t uneven = 0;
  for (int64_t i = parts.begin; i < parts.end; ++i) {
    const uint64_t end = static_cast<int64_t>(Load<T>(offsets, i + 1));
    const uint64_t length = end - static_cast<int64_t>(Load<T>(offsets, i));
    signs |= end | length;
    uneven |= length ^ 1;
  }
  return signs >> 63 ? Order::kBroken : uneven ? Order::kRising : Order::kConsecutive;
}

Order OrderOf(const Offsets& offsets, Range parts, int64_t limit) {
  if (offsets[parts.begin] < 0 || offsets[parts.end] > limit) return Order::kBroken;
  return offsets.width == 8 ? OrderAs<int64_t>(offsets.data, parts)
                            : OrderAs<int32_t>(offsets.data, parts);
}

// Returns what is wrong with the rows' offsets, or null.
const char* CheckOffsets(const Column& column, Range rows, bool* one_step_each) {
  *one_step_each = column.row_size == 1;
  if (column.row_offsets) {
    const Order order = OrderOf(column.row_offsets, rows, column.num_steps());
    if (order == Order::kBroken) return "row offsets";
    *one_step_each = order == Order::kConsecutive;
  }
  const Range steps = column.StepsOf(rows);
  if (column.step_offsets &&
      OrderOf(column.step_offsets, steps, column.num_items) == Order::kBroken) {
    return "step offsets";
  }
  if (column.byte_offsets &&
      OrderOf(column.byte_offsets, column.ValuesOf(steps), column.num_bytes) == Order::kBroken) {
    return "byte offsets";
  }
  return nullptr;
}

// The first value of the rows that overflows, or 0.
double FindOverflowInRows(const Column& column, Range rows) {
  const Range values = column.ValuesOf(column.StepsOf(rows));
  return FindOverflow(column.Float64At(values.begin), values.size());
}

// Goes row by row, to name the first that is at fault. Missing rows may hold any value.
[[gnu::cold]] Status CheckEachRow(const Entry& entry, const Batch& batch, Range rows) {
  const Column& column = batch.columns[entry.column];
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    bool unused;
    if (const char* broken = CheckOffsets(column, {row, row + 1}, &unused)) {
      return FeatureError(entry.feature, ", row ", batch.first_row + row, ": the ", broken,
                          " are negative, decreasing or past the end");
    }
    if (!entry.codec.narrows_float64() || !column.Has(row)) continue;
    if (const double value = FindOverflowInRows(column, {row, row + 1}); value != 0) {
      return FeatureError(entry.feature, ", row ", batch.first_row + row, ": ", NumberText(value),
                          " is too large for float32; the encoding \"raw\" keeps every bit");
    }
  }
  return {};
}

}  // namespace

Status CheckRows(const Entry& entry, const Batch& batch, Range rows, bool* one_value_each) {
  const Column& column = batch.columns[entry.column];
  if (CheckOffsets(column, rows, one_value_each) != nullptr ||
      (entry.codec.narrows_float64() && FindOverflowInRows(column, rows) != 0)) {
    TFS_RETURN_IF_ERROR(CheckEachRow(entry, batch, rows));
  }
  *one_value_each = *one_value_each && column.item_size == 1 && !entry.feature.is_list;
  return {};
}

}  // namespace tfs
