#include "cc/example/plan.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>

namespace tfs {
namespace {

constexpr uint64_t kEntryOverhead = 10;

uint64_t EstimateColumn(const Entry& entry, const Column& column, Range rows) {
  const Range steps = column.StepsOf(rows), values = column.ValuesOf(steps);
  uint64_t bytes = values.size() * entry.codec.value_width();
  if (entry.feature.is_list) bytes += std::min<uint64_t>(steps.size(), kMaxRecordBytes) * 8;
  if (column.byte_offsets) {
    bytes += column.byte_offsets.Span(values, column.num_bytes).size();
  } else if (entry.codec.is_string()) {
    for (int64_t i = values.begin; i < values.end; ++i) bytes += column.String(i).size();
  }
  return bytes;
}

}  // namespace

Entry::Entry(Feature from, size_t column_index)
    : feature(std::move(from)),
      column(column_index),
      codec(feature.type, feature.raw, feature.has_no_kind) {
  char header[1 + 10];
  key_field.assign(header, WriteFieldHeader(kField1, feature.key.size(), header));
  key_field += feature.key;

  cell_head = std::string{kField1, static_cast<char>(key_field.size() + kHeadersAfterKey)} +
              key_field + std::string{kField2, 4, codec.kind_tag(), 2, kField1, 0};
  if (const size_t end = cell_head.size(); end <= kShortHead) {
    Copy(cell_head, short_head);
    for (const size_t at : {size_t{1}, end - 5, end - 3, end - 1}) short_lengths[at] = '\xFF';
  }
}

Status Plan::Create(std::vector<Feature> features, Message message, Plan* plan) {
  if (features.empty() || features.size() > kMaxFeatures) {
    return InvalidArgument("there are ", features.size(), " features, but a record holds 1 to ",
                           kMaxFeatures);
  }
  *plan = Plan();
  plan->message_ = message;
  for (const Feature& feature : features) {
    const size_t column = plan->num_columns_++;
    plan->entries_.emplace_back(feature, column);
    if (feature.HasExactKey()) {
      const Feature exact = {feature.ExactKey(), feature.type, /*raw=*/true, feature.is_list};
      plan->entries_.emplace_back(exact, column).holds_exact_values = true;
    }
  }
  std::unordered_set<std::string_view> keys[2];  // The context and the lists are separate maps.
  for (const Entry& entry : plan->entries_) {
    const Feature& feature = entry.feature;
    if (!IsUtf8(feature.key)) return FeatureError(feature, ": a key must be UTF-8 text");
    if (!keys[feature.is_list].insert(feature.key).second) {
      return InvalidArgument("two features have the key ", Quote(feature.key));
    }
    if (feature.is_list && message == Message::kExample) {
      return FeatureError(feature, " is a feature list, which only a SequenceExample can hold");
    }
    if (!entry.codec.valid()) {
      return FeatureError(feature, ": its dtype has no ", feature.raw ? "raw " : "", "encoding");
    }
    plan->num_context_ += !feature.is_list;
    plan->key_bytes_ += feature.key.size() + kEntryOverhead;
  }
  std::sort(plan->entries_.begin(), plan->entries_.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.feature.is_list, a.feature.key) < std::tie(b.feature.is_list, b.feature.key);
  });
  return {};
}

Status Plan::CheckSizes(const Batch& batch) const {
  if (batch.columns.size() != num_columns_) {
    return InvalidArgument(batch.columns.size(), " columns for ", num_columns_, " features");
  }
  for (const Entry& entry : entries_) {
    const Column& column = batch.columns[entry.column];
    if (column.step_offsets && (!entry.feature.is_list || column.step_offsets.size == 0)) {
      return FeatureError(entry.feature, ": step offsets need a feature list, and one entry");
    }
    if (column.byte_offsets &&
        column.byte_offsets.size - 1 != column.num_items * column.item_size) {
      return FeatureError(entry.feature, ": the byte offsets do not match the number of strings");
    }
    int64_t needed;
    if (column.row_offsets) {
      if (column.row_offsets.size - 1 != batch.num_rows) {
        return FeatureError(entry.feature, " has ", column.row_offsets.size, " row offsets for ",
                            batch.num_rows, " rows");
      }
    } else if (__builtin_mul_overflow(batch.num_rows, column.row_size, &needed) ||
               needed != column.num_steps()) {
      return FeatureError(entry.feature, " does not have ", batch.num_rows, " rows");
    }
  }
  return {};
}

uint64_t Plan::EstimateBytes(const Batch& batch, Range rows) const {
  uint64_t bytes = key_bytes_ * rows.size();
  for (const Entry& entry : entries_) {
    bytes += EstimateColumn(entry, batch.columns[entry.column], rows);
  }
  return bytes;
}

Range Plan::Take(const Batch& batch, Range rows, uint64_t bytes) const {
  uint64_t count = std::min<uint64_t>(rows.size(), bytes / key_bytes_);
  if (count > 1) {
    // An estimate walks its rows' strings, so the first guess must not be far too long.
    const uint64_t first_row = EstimateBytes(batch, {rows.begin, rows.begin + 1});
    count = std::min(count, 8 * bytes / first_row);
  }
  while (count > 1) {
    const uint64_t estimate =
        EstimateBytes(batch, {rows.begin, rows.begin + static_cast<int64_t>(count)});
    if (estimate <= bytes + bytes / 2) break;
    count = count * bytes / estimate;
  }
  return {rows.begin, rows.begin + std::max<int64_t>(count, 1)};
}

}  // namespace tfs
