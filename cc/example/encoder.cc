#include "cc/example/encoder.h"

#include <algorithm>

#include "cc/example/checks.h"
#include "cc/example/float64.h"
#include "cc/example/floats.h"

namespace tfs {
namespace {

constexpr uint64_t kBlockBytes = 64 << 10;
// With many columns a block grows, so that the work per column is shared by enough rows.
constexpr uint64_t kBlockBytesPerColumn = 1 << 10;
constexpr uint64_t kMaxBlockBytes = 8 << 20;

// Sizing varints costs almost as much as encoding them, so a block keeps this much of them encoded.
constexpr uint64_t kMaxEncodedBytes = 256 << 10;
constexpr uint64_t kMaxVarintBytes = 10;

constexpr uint8_t kMissing = 0xFE;
constexpr uint8_t kLong = 0xFF;

using Bytes16 = uint8_t __attribute__((vector_size(16)));

// What a kLong cell holds. Sizes past the limit are cut to one more than it.
struct LongCell {
  uint32_t size;        // A plain feature's payload, or a feature list's whole FeatureList.
  uint32_t first_step;  // A feature list's place in `step_payloads_`.
  uint32_t num_steps;
};

// In place of `num_steps`, it says that the payload lies in `encoded_`, at `first_step`.
constexpr uint32_t kIsEncoded = UINT32_MAX;

uint32_t Saturate(uint64_t size) { return std::min(size, kMaxRecordBytes + 1); }

uint64_t ValueSize(const Entry& entry, uint32_t long_size) {
  return entry.feature.is_list ? long_size : entry.codec.FeatureSize(long_size);
}

// The entry has a short head, and `size` is the cell's.
char* WriteShortEntry(const Entry& entry, size_t head_size, const Cell& cell, uint8_t size,
                      char* out) {
  // Read first: to the compiler, a store through `out` could change any of these.
  const Bytes16 value = Load<Bytes16>(&cell), sizes = Bytes16{} + size;
  Bytes16 head[2];
  for (const int i : {0, 1}) {
    head[i] = Load<Bytes16>(entry.short_head, i) + (sizes & Load<Bytes16>(entry.short_lengths, i));
  }
  Store(head[1], Store(head[0], out));
  Store(value, out + head_size);
  return out + head_size + size;
}

// Writes nothing unless all these entries are short. Their sizes are loaded before any store,
// since on many virtual machines a load must wait for the addresses of the stores before it.
template <int count>
[[gnu::always_inline]] inline bool WriteShortEntries(const Entry* entries, const Cell* cells,
                                                     size_t stride, char*& out) {
  size_t head_sizes[count];
  uint8_t sizes[count];
  for (int i = 0; i < count; ++i) {
    head_sizes[i] = entries[i].cell_head.size();
    sizes[i] = cells[i * stride].size;
    if (sizes[i] > Cell::kCapacity || head_sizes[i] > Entry::kShortHead) return false;
  }
  for (int i = 0; i < count; ++i) {
    out = WriteShortEntry(entries[i], head_sizes[i], cells[i * stride], sizes[i], out);
  }
  return true;
}

char* WriteCellEntry(const Entry& entry, const Cell& cell, char* out) {
  char* const value = Copy(entry.cell_head, out);
  for (char* length : {out + 1, value - 5, value - 3, value - 1}) *length += cell.size;
  Store(cell, value);
  return value + cell.size;
}

}  // namespace

Status Encoder::Measure(const Plan& plan, const Batch& batch, Range rows) {
  const std::vector<Entry>& entries = plan.entries();
  plan_ = &plan;
  batch_ = &batch;
  changed_ = nullptr;
  block_ = plan.Take(
      batch, rows, std::clamp(entries.size() * kBlockBytesPerColumn, kBlockBytes, kMaxBlockBytes));
  // An odd stride keeps one row's cells from competing for the same cache set.
  stride_ = block_.size() | 1;
  if (cells_.size() < entries.size() * stride_) cells_.resize(entries.size() * stride_);
  context_sizes_.assign(block_.size(), 0);
  lists_sizes_.assign(plan.message() == Message::kExample ? 0 : block_.size(), 0);
  step_payloads_.clear();
  encoded_.Clear();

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

  const Range values = column.ValuesOf(column.StepsOf(rows));
  one_value_each = one_value_each && values.size() == rows.size();
  // For each row of the block, whether it has the entry. Null if they all have.
  const uint8_t* present = column.present == nullptr ? nullptr : column.present + rows.begin;
  if (entry.holds_exact_values) present = FindRoundedRows(column, one_value_each);

  if (one_value_each && entry.feature.key.size() <= Entry::kMaxCellKey &&
      entry.codec.ToCells(column, values, cells)) {
    const uint64_t overhead = entry.cell_head.size();
    if (present == nullptr) {
      for (int64_t i = 0; i < rows.size(); ++i) sizes[i] += overhead + cells[i].size;
      return {};
    }
    for (int64_t i = 0; i < rows.size(); ++i) {
      const bool has_entry = present[i];
      sizes[i] += has_entry ? overhead + cells[i].size : 0;
      cells[i].size = has_entry ? cells[i].size : kMissing;
    }
    return {};
  }

  for (int64_t i = 0; i < rows.size(); ++i) {
    const int64_t row = rows.begin + i;
    cells[i].size = present == nullptr || present[i] ? kLong : kMissing;
    if (cells[i].size == kMissing) continue;
    const Range steps = column.StepsOf({row, row + 1});
    LongCell cell = {0, static_cast<uint32_t>(step_payloads_.size()), Saturate(steps.size())};
    const Range own = column.ValuesOf(steps);
    const uint64_t most_bytes = std::min<uint64_t>(own.size(), kMaxRecordBytes) * kMaxVarintBytes;
    if (entry.feature.is_list) {
      cell.size = Saturate(MeasureSteps(entry, column, steps));
    } else if (entry.codec.has_varints() && encoded_.size() + most_bytes <= kMaxEncodedBytes) {
      char* const payload = encoded_.Reserve(most_bytes + kVarintSlack);
      const uint32_t size = entry.codec.WriteVarints(column, own, payload) - payload;
      cell = {size, static_cast<uint32_t>(encoded_.size()), kIsEncoded};
      encoded_.Extend(size);
    } else {
      cell.size = Saturate(entry.codec.PayloadSize(column, own));
    }
    Store(cell, cells[i].bytes);
    sizes[i] += FieldSize(entry.SizeAround(ValueSize(entry, cell.size)));
  }
  return {};
}

// Returns, for each row of the block, whether rounding to float32 changes any of its values.
const uint8_t* Encoder::FindRoundedRows(const Column& column, bool one_value_each) {
  const Range rows = block_;
  rounded_rows_.resize(rows.size());
  uint8_t* const rounded = rounded_rows_.data();
  if (one_value_each) {
    const char* const doubles = column.Float64At(column.ValuesOf(column.StepsOf(rows)).begin);
    for (int64_t i = 0; i < rows.size(); ++i) {
      rounded[i] = column.Has(rows.begin + i) && ChangesInFloat32(Load<double>(doubles, i));
    }
    return rounded;
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Range values = column.ValuesOf(column.StepsOf({row, row + 1}));
    rounded[row - rows.begin] =
        column.Has(row) && RoundingChanges(column.Float64At(values.begin), values.size());
  }
  return rounded;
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

Status Encoder::Write(size_t header, size_t footer, char* out) {
  // These are copies because, to the compiler, a store through `out` could change any member.
  const Entry* const context = plan_->entries().data();
  const Entry* const lists = context + plan_->num_context();
  const Entry* const end = context + plan_->entries().size();
  const Cell* const cells = cells_.data();
  const uint64_t* const context_sizes = context_sizes_.data();
  const uint64_t* const lists_sizes = lists_sizes_.empty() ? nullptr : lists_sizes_.data();
  const size_t stride = stride_;
  const Range block = block_;
  for (int64_t i = 0; i < block.size(); ++i) {
    size_t at = i;
    const auto write_entries = [&](const Entry* entry,
                                   const Entry* last) __attribute__((always_inline)) {
      while (entry != last) {
        const Cell& cell = cells[at];
        size_t count = 1;
        if (last - entry >= 4 && WriteShortEntries<4>(entry, &cell, stride, out)) {
          count = 4;
        } else if (last - entry >= 2 && WriteShortEntries<2>(entry, &cell, stride, out)) {
          count = 2;
        } else if (cell.size == kLong) {
          out = WriteLongEntry(*entry, cell, block.begin + i, out);
        } else if (cell.size != kMissing && !WriteShortEntries<1>(entry, &cell, stride, out)) {
          out = WriteCellEntry(*entry, cell, out);
        }
        entry += count;
        at += count * stride;
      }
    };
    char* const record = out + header;
    out = WriteFieldHeader(kField1, context_sizes[i], record);
    write_entries(context, lists);
    if (lists_sizes != nullptr) {
      out = WriteFieldHeader(kField2, lists_sizes[i], out);
      write_entries(lists, end);
    }
    if (header != 0) Store<uint64_t>(out - record, record - header);
    out += footer;
  }
  if (changed_ == nullptr) return {};
  return FeatureError(changed_->feature, " was changed by another thread while it was written");
}

[[gnu::noinline]] char* Encoder::WriteLongEntry(const Entry& entry, const Cell& cell, int64_t row,
                                                char* out) {
  const Column& column = batch_->columns[entry.column];
  const auto [size, first_step, num_steps] = Load<LongCell>(cell.bytes);
  const uint64_t value_size = ValueSize(entry, size);
  out = WriteFieldHeader(kField1, entry.SizeAround(value_size), out);
  out = WriteFieldHeader(kField2, value_size, Copy(entry.key_field, out));

  if (num_steps == kIsEncoded) {
    return Copy(encoded_.view().substr(first_step, size), entry.codec.WriteHeaders(size, out));
  }
  const Range steps = column.StepsOf({row, row + 1});
  char* const end = out + value_size;
  if (!entry.feature.is_list) {
    out = entry.codec.WriteFeature(column, column.ValuesOf(steps), size, out);
  } else if (steps.size() == num_steps) {
    const uint32_t* payload = step_payloads_.data() + first_step;
    for (int64_t step = steps.begin; step < steps.end && out != nullptr; ++step, ++payload) {
      out = WriteFieldHeader(kField1, entry.codec.FeatureSize(*payload), out);
      out = entry.codec.WriteFeature(column, column.ValuesOf({step, step + 1}), *payload, out);
    }
  }
  if (out != end) changed_ = &entry;
  return end;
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
