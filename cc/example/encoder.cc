#include "cc/example/encoder.h"

#include <algorithm>

#include "cc/example/checks.h"

namespace tfs {
namespace {

constexpr uint64_t kBlockBytes = 64 << 10;
// With many columns a block grows, so that the work per column is shared by enough rows.
constexpr uint64_t kBlockBytesPerColumn = 1 << 10;
constexpr uint64_t kMaxBlockBytes = 8 << 20;

constexpr uint8_t kMissing = 0xFE;
constexpr uint8_t kLong = 0xFF;
constexpr size_t kCellTailSize = 6;
// Adds 1 to each of the three lengths in Entry::cell_tail.
constexpr uint64_t kCellTailLengths = 0x010001000100;

// What a kLong cell holds. Sizes past the limit are cut to one more than it.
struct LongCell {
  uint32_t size;        // A plain feature's payload, or a feature list's whole FeatureList.
  uint32_t first_step;  // A feature list's place in `step_payloads_`.
};

uint32_t Saturate(uint64_t size) { return std::min(size, kMaxRecordBytes + 1); }

uint64_t ValueSize(const Entry& entry, uint32_t long_size) {
  return entry.feature.is_list ? long_size : entry.codec.FeatureSize(long_size);
}

char* WriteCellEntry(const Entry& entry, const Cell& cell, char* out) {
  // Read first: to the compiler, a store through `out` could change any of these.
  const char* const head = entry.cell_head.data();
  const size_t head_size = entry.cell_head_size;
  const size_t size = cell.size;
  const uint64_t tail = entry.cell_tail + size * kCellTailLengths;
  if (head_size <= Entry::kHeadCopy) {
    std::memcpy(out, head, Entry::kHeadCopy);
  } else {
    std::memcpy(out, head, head_size);
  }
  out[1] = static_cast<char>(head_size - 2 + kCellTailSize + size);
  out += head_size;
  Store(tail, out);
  std::memcpy(out + kCellTailSize, &cell, sizeof(cell));
  return out + kCellTailSize + size;
}

}  // namespace

Status Encoder::Measure(const Plan& plan, const Batch& batch, Range rows) {
  const std::vector<Entry>& entries = plan.entries();
  plan_ = &plan;
  batch_ = &batch;
  block_ = plan.Take(
      batch, rows, std::clamp(entries.size() * kBlockBytesPerColumn, kBlockBytes, kMaxBlockBytes));
  // An odd stride keeps one row's cells from competing for the same cache set.
  stride_ = block_.size() | 1;
  if (cells_.size() < entries.size() * stride_) cells_.resize(entries.size() * stride_);
  context_sizes_.assign(block_.size(), 0);
  lists_sizes_.assign(plan.message() == Message::kExample ? 0 : block_.size(), 0);
  step_payloads_.clear();

  for (size_t i = 0; i < entries.size(); ++i) {
    auto& sizes = entries[i].feature.is_list ? lists_sizes_ : context_sizes_;
    TFS_RETURN_IF_ERROR(MeasureColumn(entries[i], &cells_[i * stride_], sizes.data()));
  }
  uint64_t total = 0;
  for (int64_t i = 0; i < block_.size(); ++i) {
    const uint64_t size = RecordSizeAt(i);
    if (size > kMaxRecordBytes) return TooLarge(i);
    total += size;
  }
  block_bytes_ = total;
  return {};
}

Status Encoder::MeasureColumn(const Entry& entry, Cell* cells, uint64_t* sizes) {
  const Column& column = batch_->columns[entry.column];
  const Range rows = block_;
  bool one_value_each;
  TFS_RETURN_IF_ERROR(CheckRows(entry, *batch_, rows, &one_value_each));

  if (one_value_each && entry.feature.key.size() <= Entry::kMaxCellKey &&
      entry.codec.ToCells(column, column.ValuesOf(column.StepsOf(rows)), cells)) {
    const uint64_t overhead = entry.cell_head_size + kCellTailSize;
    if (column.present == nullptr) {
      for (int64_t i = 0; i < rows.size(); ++i) sizes[i] += overhead + cells[i].size;
      return {};
    }
    for (int64_t i = 0; i < rows.size(); ++i) {
      const bool present = column.present[rows.begin + i];
      sizes[i] += present ? overhead + cells[i].size : 0;
      cells[i].size = present ? cells[i].size : kMissing;
    }
    return {};
  }

  for (int64_t i = 0; i < rows.size(); ++i) {
    const int64_t row = rows.begin + i;
    cells[i].size = column.Has(row) ? kLong : kMissing;
    if (cells[i].size == kMissing) continue;
    const Range steps = column.StepsOf({row, row + 1});
    LongCell cell = {0, static_cast<uint32_t>(step_payloads_.size())};
    cell.size =
        Saturate(entry.feature.is_list ? MeasureSteps(entry, column, steps)
                                       : entry.codec.PayloadSize(column, column.ValuesOf(steps)));
    Store(cell, cells[i].bytes);
    sizes[i] += FieldSize(entry.SizeAround(ValueSize(entry, cell.size)));
  }
  return {};
}

uint64_t Encoder::MeasureSteps(const Entry& entry, const Column& column, Range steps) {
  // Even an empty step takes four bytes.
  if (static_cast<uint64_t>(steps.size()) > kMaxRecordBytes / 4) return kMaxRecordBytes + 1;
  uint64_t size = 0;
  for (int64_t step = steps.begin; step < steps.end && size <= kMaxRecordBytes; ++step) {
    const uint64_t payload = entry.codec.PayloadSize(column, column.ValuesOf({step, step + 1}));
    step_payloads_.push_back(Saturate(payload));
    size += FieldSize(entry.codec.FeatureSize(payload));
  }
  return size;
}

uint64_t Encoder::RecordSizeAt(int64_t index) const {
  const uint64_t size = FieldSize(context_sizes_[index]);
  return lists_sizes_.empty() ? size : size + FieldSize(lists_sizes_[index]);
}

Status Encoder::TooLarge(int64_t index) const {
  const auto size_of = [&](const Entry& entry) -> uint64_t {
    const Cell& cell = cells_[(&entry - plan_->entries().data()) * stride_ + index];
    return cell.size == kLong ? Load<LongCell>(cell.bytes).size : 0;
  };
  const Entry& largest =
      *std::max_element(plan_->entries().begin(), plan_->entries().end(),
                        [&](const Entry& a, const Entry& b) { return size_of(a) < size_of(b); });
  return FeatureError(largest.feature, ", row ", batch_->first_row + block_.begin + index,
                      ": the record would pass protobuf's limit of 2 GiB (", kMaxRecordBytes,
                      " bytes), and this is its largest feature");
}

char* Encoder::Write(int64_t row, char* out) const {
  const int64_t index = row - block_.begin;
  out = WriteFieldHeader(kField1, context_sizes_[index], out);
  out = WriteEntries(0, plan_->num_context(), row, out);
  if (lists_sizes_.empty()) return out;
  out = WriteFieldHeader(kField2, lists_sizes_[index], out);
  return WriteEntries(plan_->num_context(), plan_->entries().size(), row, out);
}

inline char* Encoder::WriteEntries(size_t first, size_t last, int64_t row, char* out) const {
  const Entry* const entries = plan_->entries().data();
  const Cell* const cells = &cells_[row - block_.begin];
  const size_t stride = stride_;
  for (size_t i = first; i < last; ++i) {
    const Cell& cell = cells[i * stride];
    if (__builtin_expect(cell.size <= Cell::kCapacity, true)) {
      out = WriteCellEntry(entries[i], cell, out);
    } else if (cell.size == kLong) {
      out = WriteLongEntry(entries[i], cell, row, out);
    }
  }
  return out;
}

[[gnu::noinline]] char* Encoder::WriteLongEntry(const Entry& entry, const Cell& cell, int64_t row,
                                                char* out) const {
  const Column& column = batch_->columns[entry.column];
  const auto [size, first_step] = Load<LongCell>(cell.bytes);
  const uint64_t value_size = ValueSize(entry, size);
  out = WriteFieldHeader(kField1, entry.SizeAround(value_size), out);
  out = WriteFieldHeader(kField2, value_size, Copy(entry.key_field, out));

  const Range steps = column.StepsOf({row, row + 1});
  if (!entry.feature.is_list) {
    return entry.codec.WriteFeature(column, column.ValuesOf(steps), size, out);
  }
  const uint32_t* payload = step_payloads_.data() + first_step;
  for (int64_t step = steps.begin; step < steps.end; ++step, ++payload) {
    out = WriteFieldHeader(kField1, entry.codec.FeatureSize(*payload), out);
    out = entry.codec.WriteFeature(column, column.ValuesOf({step, step + 1}), *payload, out);
  }
  return out;
}

ThreadEncoder::ThreadEncoder() {
  thread_local Encoder encoder;
  encoder_ = &encoder;
}

ThreadEncoder::~ThreadEncoder() {
  const size_t kept = encoder_->cells_.capacity() * sizeof(Cell) +
                      encoder_->step_payloads_.capacity() * sizeof(uint32_t);
  if (kept > kMaxBlockBytes) *encoder_ = Encoder();
}

}  // namespace tfs
