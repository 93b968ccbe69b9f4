#ifndef TFS_CC_EXAMPLE_DECODER_TESTING_H_
#define TFS_CC_EXAMPLE_DECODER_TESTING_H_

#include <zlib.h>

#include <string>
#include <tuple>
#include <vector>

#include "cc/example/decoder.h"

namespace tfs {

// The definition in protobuf's encoding guide.
inline std::string VarintOf(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value /= 128) bytes += static_cast<char>(value % 128 + 128);
  return bytes + static_cast<char>(value);
}

inline std::string FieldOf(int number, const std::string& bytes) {
  return VarintOf(number * 8 + 2) + VarintOf(bytes.size()) + bytes;
}

inline std::string EntryOf(const std::string& key, const std::string& value) {
  return FieldOf(1, FieldOf(1, key) + FieldOf(2, value));
}

inline std::string Deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string stream(size, 0);
  compress(reinterpret_cast<Bytef*>(stream.data()), &size,
           reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return stream.substr(0, size);
}

// A copy of a column.
struct Decoded {
  std::string numbers;
  std::vector<std::string> strings;
  std::vector<int64_t> row_offsets, step_offsets;
  std::vector<uint8_t> present;

  auto Parts() const { return std::tie(numbers, strings, row_offsets, step_offsets, present); }
  bool operator==(const Decoded& other) const { return Parts() == other.Parts(); }
};

// Every record and array is a heap block of the least size allowed, so the sanitizers see any
// excess. `filler` is what follows each record, and what the arrays hold at first.
inline Status DecodeAll(Decoder& decoder, const std::vector<std::string>& records,
                        std::vector<Decoded>* columns, char filler = '\xff') {
  std::vector<std::vector<char>> blocks;
  std::vector<std::string_view> views;
  for (const std::string& record : records) {
    char* const block = blocks.emplace_back(record.size() + kReadSlack, filler).data();
    Copy(record, block);
    views.emplace_back(block, record.size());
  }
  std::vector<char*> direct;
  for (const ColumnBuilder& column : decoder.columns()) {
    const size_t size = column.request().is_direct() ? column.request().size * records.size() : 0;
    direct.push_back(blocks.emplace_back(size * column.codec().value_width(), filler).data());
  }
  columns->clear();
  decoder.Start(records.size(), direct.data());
  size_t refused;
  if (const Status status = decoder.Add(views.data(), views.size(), &refused); !status.ok()) {
    return Status(status.code(), Concat(refused, ": ", status.message()));
  }
  for (const ColumnBuilder& column : decoder.columns()) {
    Decoded copy = {{}, {}, column.row_offsets(), column.step_offsets(), column.present()};
    for (int64_t i = 0, width = column.codec().value_width(); i < column.num_values(); ++i) {
      if (column.codec().is_string()) {
        copy.strings.emplace_back(Load<std::string_view>(column.values(), i));
      } else {
        copy.numbers.append(column.values() + i * width, width);
      }
    }
    columns->push_back(std::move(copy));
  }
  return {};
}

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_DECODER_TESTING_H_
