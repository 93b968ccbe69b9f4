#include "cc/example/gather.h"

#include <algorithm>

namespace tfs {
namespace {

// The rows lie anywhere, so their values are fetched this many rows ahead.
constexpr size_t kRowsAhead = 24;

bool HoldsScalars(const Column& column) {
  return !column.row_offsets && column.row_size == 1 && column.item_size == 1;
}

void FetchEntry(const Offsets& offsets, int64_t entry) {
  if (offsets) __builtin_prefetch(static_cast<const char*>(offsets.data) + entry * offsets.width);
}

// Fetches what a row's steps lead to first.
void FetchSteps(const Column& column, int64_t step, int64_t width) {
  if (column.step_offsets) return FetchEntry(column.step_offsets, step);
  if (column.byte_offsets) return FetchEntry(column.byte_offsets, step * column.item_size);
  __builtin_prefetch(static_cast<const char*>(column.values) + step * column.item_size * width);
}

void AppendValues(const Entry& entry, const Column& column, Range values, Buffer* out) {
  if (!entry.codec.is_string()) {
    const size_t width = entry.codec.value_width();
    const char* const first = static_cast<const char*>(column.values) + values.begin * width;
    out->Append({first, values.size() * width});
    return;
  }
  char* next = out->Reserve(values.size() * sizeof(std::string_view));
  for (int64_t i = values.begin; i < values.end; ++i) {
    const std::string_view string = column.String(i);
    __builtin_prefetch(string.data(), 0, 1);
    next = Store(string, next);
  }
  out->Extend(values.size() * sizeof(std::string_view));
}

Offsets OffsetsOf(const std::vector<int64_t>& offsets) {
  return {offsets.data(), static_cast<int64_t>(offsets.size()), sizeof(int64_t)};
}

}  // namespace

void GatheredBatch::Gather(const Plan& plan, const std::vector<PickedRow>& rows) {
  batch_.num_rows = rows.size();
  batch_.columns.assign(plan.num_columns(), {});
  memory_.resize(plan.num_columns());
  std::vector<const Batch*> sources;
  for (const PickedRow& picked : rows) {
    if (sources.empty() || sources.back() != picked.batch) sources.push_back(picked.batch);
  }
  std::sort(sources.begin(), sources.end());
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());

  for (const Entry& entry : plan.entries()) {
    if (entry.holds_exact_values) continue;
    bool is_scalar = !entry.feature.is_list, has_gaps = false;
    for (const Batch* source : sources) {
      is_scalar = is_scalar && HoldsScalars(source->columns[entry.column]);
      has_gaps = has_gaps || source->columns[entry.column].present != nullptr;
    }
    Memory& memory = memory_[entry.column];
    memory.values.Clear();
    const int64_t width = entry.codec.value_width();
    if (is_scalar && width == sizeof(uint64_t)) {
      GatherScalars<uint64_t>(entry, rows);
    } else if (is_scalar && width == sizeof(uint32_t)) {
      GatherScalars<uint32_t>(entry, rows);
    } else {
      GatherLists(entry, rows);
    }
    Column& column = batch_.columns[entry.column];
    column.values = memory.values.data();
    column.num_items = memory.values.size() / width;
    if (!has_gaps) continue;
    memory.present.clear();
    for (const auto& [source, row] : rows) {
      memory.present.push_back(source->columns[entry.column].Has(row));
    }
    column.present = memory.present.data();
  }
}

template <typename T>
void GatheredBatch::GatherScalars(const Entry& entry, const std::vector<PickedRow>& rows) {
  // These are copies because, to the compiler, a store through `out` could change them.
  const size_t column = entry.column, count = rows.size();
  const PickedRow* const picked = rows.data();
  const auto address = [=](size_t i) {
    const void* const values = picked[i].batch->columns[column].values;
    return static_cast<const char*>(values) + picked[i].row * sizeof(T);
  };
  Buffer& values = memory_[column].values;
  char* out = values.Reserve(count * sizeof(T));
  for (size_t i = 0; i < count; ++i) {
    if (i + kRowsAhead < count) __builtin_prefetch(address(i + kRowsAhead));
    out = Store(Load<T>(address(i)), out);
  }
  values.Extend(count * sizeof(T));
}

void GatheredBatch::GatherLists(const Entry& entry, const std::vector<PickedRow>& rows) {
  Memory& memory = memory_[entry.column];
  const int64_t width = entry.codec.value_width();
  // Even an empty column gets an address.
  memory.values.Reserve(width);
  memory.row_offsets.assign(1, 0);
  memory.step_offsets.assign(1, 0);
  const auto column_of = [&](size_t i) -> const Column& {
    return rows[i].batch->columns[entry.column];
  };
  steps_.resize(rows.size());
  for (size_t i = 0, ahead = kRowsAhead; i < rows.size(); ++i, ++ahead) {
    if (ahead < rows.size()) FetchEntry(column_of(ahead).row_offsets, rows[ahead].row);
    steps_[i] = column_of(i).StepsOf({rows[i].row, rows[i].row + 1});
  }
  for (size_t i = 0, ahead = kRowsAhead; i < rows.size(); ++i, ++ahead) {
    if (ahead < rows.size()) FetchSteps(column_of(ahead), steps_[ahead].begin, width);
    const Column& from = column_of(i);
    const Range steps = steps_[i];
    if (!entry.feature.is_list) {
      AppendValues(entry, from, from.ValuesOf(steps), &memory.values);
      memory.row_offsets.push_back(memory.values.size() / width);
      continue;
    }
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      AppendValues(entry, from, from.ValuesOf({step, step + 1}), &memory.values);
      memory.step_offsets.push_back(memory.values.size() / width);
    }
    memory.row_offsets.push_back(memory.step_offsets.size() - 1);
  }
  Column& column = batch_.columns[entry.column];
  column.row_offsets = OffsetsOf(memory.row_offsets);
  if (entry.feature.is_list) column.step_offsets = OffsetsOf(memory.step_offsets);
}

}  // namespace tfs
