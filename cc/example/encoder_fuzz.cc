// Drives the encoder with arbitrary columns. Whatever it accepts must be well-formed protobuf,
// and exact float64 must decode to the bits that it had.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <list>

#include "cc/example/decoder_testing.h"
#include "cc/example/encoder_testing.h"

namespace tfs {
namespace {

// Every array is a heap block of its exact size, so the sanitizer sees any stray read.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : provider_(data, size) {}

  int64_t UpTo(int64_t most) { return provider_.ConsumeIntegralInRange<int64_t>(0, most); }

  char* Bytes(size_t size) {
    std::vector<char>& block = blocks_.emplace_back(size);
    if (size != 0) provider_.ConsumeData(block.data(), size);
    return block.data();
  }

  // Mostly sound, or the encoder itself would seldom run.
  Offsets OffsetsInto(int64_t parts, int64_t limit) {
    const int64_t width = UpTo(1) ? 8 : 4;
    std::vector<char>& block = blocks_.emplace_back((parts + 1) * width);
    int64_t offset = 0;
    for (int64_t i = 0; i <= parts; ++i) {
      const int64_t stored = UpTo(63) == 63 ? provider_.ConsumeIntegral<int64_t>() : offset;
      std::memcpy(&block[i * width], &stored, width);
      offset = std::min(limit, offset + (UpTo(1) ? UpTo(20) : 1));
    }
    return {block.data(), parts + 1, width};
  }

 private:
  FuzzedDataProvider provider_;
  std::list<std::vector<char>> blocks_;
};

Column MakeColumn(Input& input, const Feature& feature, int64_t rows) {
  Column column;
  const bool ragged = input.UpTo(1);
  column.row_size = feature.is_list ? input.UpTo(3) : 1;
  column.num_items = ragged ? input.UpTo(40) : rows * column.row_size;
  column.item_size = input.UpTo(1) ? input.UpTo(20) : 1;
  if (feature.is_list && input.UpTo(1)) {
    const int64_t steps = column.num_items;
    column.num_items = input.UpTo(40);
    column.step_offsets = input.OffsetsInto(steps, column.num_items);
  }
  if (ragged) column.row_offsets = input.OffsetsInto(rows, column.num_steps());
  if (input.UpTo(1)) column.present = reinterpret_cast<uint8_t*>(input.Bytes(rows));
  const int64_t count = column.num_items * column.item_size;
  if (feature.type == ValueType::kString) {
    column.num_bytes = input.UpTo(300);
    column.byte_offsets = input.OffsetsInto(count, column.num_bytes);
    column.values = input.Bytes(column.num_bytes);
  } else {
    column.values = input.Bytes(count * ListCodec(feature.type, false).value_width());
  }
  return column;
}

// Whether `message` is nothing but length-delimited fields, `depth` levels down.
bool Nests(std::string_view message, int depth, bool is_entry = false) {
  for (bool first = true; depth > 0 && !message.empty(); first = false) {
    if ((message[0] & 7) != 2) return false;
    uint64_t size = 0;
    size_t at = 1;
    for (int shift = 0;; shift += 7) {
      if (at == message.size() || shift > 28) return false;
      size |= uint64_t{message[at] & 0x7Fu} << shift;
      if ((message[at++] & 0x80) == 0) break;
    }
    if (size > message.size() - at) return false;
    const bool is_key = is_entry && first;
    if (!is_key && !Nests(message.substr(at, size), depth - 1, depth == 4)) return false;
    message.remove_prefix(at + size);
  }
  return true;
}

bool ComesBack(const Feature& feature, const Column& column,
               const std::vector<std::string>& records) {
  std::string expected;
  for (int64_t row = 0; row < static_cast<int64_t>(records.size()); ++row) {
    if (!column.Has(row)) continue;
    const Range values = column.ValuesOf(column.StepsOf({row, row + 1}));
    expected.append(column.Float64At(values.begin), column.Float64At(values.end));
  }
  std::unique_ptr<Decoder> decoder;
  std::vector<Decoded> found;
  return Decoder::Create({{feature}}, &decoder).ok() && DecodeAll(*decoder, records, &found).ok() &&
         found[0].numbers == expected;
}

}  // namespace
}  // namespace tfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfs;
  Input input(data, size);
  const bool sequence = input.UpTo(1);
  Batch batch;
  batch.num_rows = input.UpTo(12);
  std::vector<Feature> features(1 + input.UpTo(3));
  for (Feature& feature : features) {
    feature = {std::string(input.UpTo(140), 'a' + input.UpTo(3)),
               static_cast<ValueType>(1 + input.UpTo(22)), input.UpTo(3) == 3,
               sequence && input.UpTo(1)};
    feature.exact = input.UpTo(1);
    batch.columns.push_back(MakeColumn(input, feature, batch.num_rows));
  }
  Plan plan;
  std::vector<std::string> records;
  Status status =
      Plan::Create(features, sequence ? Message::kSequenceExample : Message::kExample, &plan);
  if (status.ok()) status = EncodeAll(plan, batch, &records);
  if (!status.ok() && status.code() != Code::kInvalidArgument) std::abort();
  for (const std::string& record : records) {
    if (!Nests(record, 5)) std::abort();
  }
  for (size_t i = 0; status.ok() && i < features.size(); ++i) {
    if (features[i].HasExactKey() && !ComesBack(features[i], batch.columns[i], records))
      std::abort();
  }
  return 0;
}
