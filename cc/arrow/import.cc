#include "cc/arrow/import.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace tfs {
namespace {

// `count` elements of an array, from the physical index `start` on.
struct Level {
  const ArrowSchema* schema;
  const ArrowArray* array;
  int64_t start;
  int64_t count;

  std::string_view format() const { return schema->format; }
  bool may_have_nulls() const { return array->null_count != 0 && array->buffers[0] != nullptr; }
  bool Bit(int buffer, int64_t i) const {
    return Load<uint8_t>(array->buffers[buffer], (start + i) / 8) >> (start + i) % 8 & 1;
  }
  Level Child(int64_t index, int64_t first, int64_t size) const {
    const ArrowArray* const child = array->children[index];
    return {schema->children[index], child, child->offset + first, size};
  }
  Offsets GetOffsets(int64_t width) const {
    // An empty array need not have the buffer.
    static constexpr int64_t kZero = 0;
    if (count == 0) return {&kZero, 1, width};
    return {static_cast<const char*>(array->buffers[1]) + start * width, count + 1, width};
  }
};

std::optional<ValueType> TypeOf(std::string_view format) {
  static constexpr std::pair<std::string_view, ValueType> kTypes[] = {
      {"b", ValueType::kBool},    {"c", ValueType::kInt8},    {"C", ValueType::kUInt8},
      {"s", ValueType::kInt16},   {"S", ValueType::kUInt16},  {"i", ValueType::kInt32},
      {"I", ValueType::kUInt32},  {"l", ValueType::kInt64},   {"L", ValueType::kUInt64},
      {"e", ValueType::kFloat16}, {"f", ValueType::kFloat32}, {"g", ValueType::kFloat64},
      {"u", ValueType::kString},  {"U", ValueType::kString},  {"z", ValueType::kString},
      {"Z", ValueType::kString},  {"ts", ValueType::kInt64},  {"tD", ValueType::kInt64},
      {"tdm", ValueType::kInt64}, {"ttu", ValueType::kInt64}, {"ttn", ValueType::kInt64}};
  for (const auto& [prefix, type] : kTypes) {
    if (format.substr(0, prefix.size()) == prefix) return type;
  }
  return std::nullopt;
}

std::vector<uint8_t>& Unpack(const Level& level, int buffer, ArrowBatch* out) {
  std::vector<uint8_t>& bytes = out->unpacked_bits.emplace_back(level.count);
  for (int64_t i = 0; i < level.count; ++i) bytes[i] = level.Bit(buffer, i);
  return bytes;
}

// A null below a missing row is never stored, so it is no error.
Status RefuseNulls(const Feature& feature, const Level& level, const Column& column,
                   const Batch& batch) {
  if (!level.may_have_nulls()) return {};
  if (column.step_offsets) return FeatureError(feature, ": a feature list cannot hold a null");
  for (int64_t row = 0; row < batch.num_rows; ++row) {
    if (!column.Has(row)) continue;
    const Range items = column.StepsOf({row, row + 1});
    const int64_t end = std::clamp<int64_t>(items.end, 0, column.num_items) * column.item_size;
    const int64_t begin = std::clamp<int64_t>(items.begin, 0, column.num_items) * column.item_size;
    for (int64_t i = begin; i < end; ++i) {
      if (level.Bit(0, i)) continue;
      return Status(Code::kNullInList,
                    Concat("feature ", Quote(feature.key), ", row ", batch.first_row + row,
                           ": a null inside a list has no form in an Example"));
    }
  }
  return {};
}

Status ImportColumn(const Entry& entry, Level level, ArrowBatch* out) {
  const Feature& feature = entry.feature;
  Column& column = out->batch.columns[entry.column];
  if (level.may_have_nulls()) {
    const std::vector<uint8_t>& present = Unpack(level, 0, out);
    if (std::find(present.begin(), present.end(), 0) != present.end()) {
      column.present = present.data();
    }
  }
  column.num_items = level.count;
  for (Offsets* offsets : {&column.row_offsets, &column.step_offsets}) {
    if (level.format() != "+l" && level.format() != "+L") break;
    *offsets = level.GetOffsets(level.format() == "+l" ? 4 : 8);
    column.num_items = level.array->children[0]->length;
    level = level.Child(0, 0, column.num_items);
    TFS_RETURN_IF_ERROR(RefuseNulls(feature, level, column, out->batch));
  }
  while (level.format().substr(0, 3) == "+w:") {
    const int64_t size = std::atoll(level.schema->format + 3);
    column.item_size *= size;
    level = level.Child(0, level.start * size, level.count * size);
    TFS_RETURN_IF_ERROR(RefuseNulls(feature, level, column, out->batch));
  }
  if (level.schema->dictionary != nullptr || TypeOf(level.format()) != feature.type) {
    return FeatureError(feature, " has the unexpected Arrow format ", Quote(level.format()));
  }
  if (feature.type == ValueType::kString) {
    column.byte_offsets = level.GetOffsets(level.format() == "u" || level.format() == "z" ? 4 : 8);
    column.num_bytes = column.byte_offsets[level.count];
    column.values = level.array->buffers[2];
  } else if (feature.type == ValueType::kBool) {
    column.values = Unpack(level, 1, out).data();
  } else if (level.count != 0) {
    column.values =
        static_cast<const char*>(level.array->buffers[1]) + level.start * entry.codec.value_width();
  }
  return {};
}

}  // namespace

Status ImportArrow(const Plan& plan, const ArrowSchema& schema, const ArrowArray& array,
                   ArrowBatch* out) {
  if (static_cast<size_t>(array.n_children) != plan.num_columns()) {
    return InvalidArgument(array.n_children, " columns for ", plan.num_columns(), " features");
  }
  out->batch.num_rows = array.length;
  out->batch.columns.assign(array.n_children, Column());
  const Level rows = {&schema, &array, array.offset, array.length};
  for (const Entry& entry : plan.entries()) {
    if (entry.holds_exact_values) continue;
    TFS_RETURN_IF_ERROR(ImportColumn(entry, rows.Child(entry.column, rows.start, rows.count), out));
  }
  return {};
}

}  // namespace tfs
