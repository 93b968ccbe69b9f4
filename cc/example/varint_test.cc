#include "cc/example/varint.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace tfs {
namespace {

// The definition in protobuf's encoding guide.
std::string ByteLoop(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value /= 128) bytes += static_cast<char>(value % 128 + 128);
  return bytes + static_cast<char>(value);
}

// The input is exactly as long as its values and not aligned, so the sanitizers see a stray read.
template <typename T>
void ExpectEveryPathAgrees(ValueType type, const std::vector<T>& values) {
  std::vector<char> input(1 + values.size() * sizeof(T));
  std::vector<std::string> each;
  std::string all;
  for (const T value : values) {
    Store(value, &input[1 + each.size() * sizeof(T)]);
    const int64_t stored = type == ValueType::kBool ? value != 0 : static_cast<int64_t>(value);
    all += each.emplace_back(ByteLoop(stored));
  }
  for (const VarintPath& path : VarintPaths()) {
    SCOPED_TRACE(path.name);
    const VarintCodec& codec = *path.codec(type);
    ASSERT_EQ(codec.size(input.data() + 1, values.size()), all.size());
    std::vector<char> out(all.size() + kVarintSlack);
    char* const end = codec.write(input.data() + 1, values.size(), out.data());
    ASSERT_EQ(std::string(out.data(), end), all);
    std::vector<Cell> cells(values.size());
    codec.to_cells(input.data() + 1, values.size(), cells.data());
    for (size_t i = 0; i < cells.size(); ++i) {
      ASSERT_EQ(std::string(cells[i].bytes, cells[i].size), each[i]);
    }
  }
}

template <typename T>
void ExpectEveryTailLength(ValueType type) {
  std::mt19937_64 random(1);
  for (const int max_bits : {1, 7, 14, 21, 28, 29, 56, 64}) {
    for (size_t count = 0; count <= 70; ++count) {
      std::vector<T> values(count);
      for (T& value : values) value = static_cast<T>(random() >> (63 - random() % max_bits));
      ExpectEveryPathAgrees(type, values);
    }
  }
}

TEST(Varint, EveryTypeAtEveryTailLength) {
  ExpectEveryTailLength<uint8_t>(ValueType::kBool);
  ExpectEveryTailLength<int8_t>(ValueType::kInt8);
  ExpectEveryTailLength<uint8_t>(ValueType::kUInt8);
  ExpectEveryTailLength<int16_t>(ValueType::kInt16);
  ExpectEveryTailLength<uint16_t>(ValueType::kUInt16);
  ExpectEveryTailLength<int32_t>(ValueType::kInt32);
  ExpectEveryTailLength<uint32_t>(ValueType::kUInt32);
  ExpectEveryTailLength<int64_t>(ValueType::kInt64);
  ExpectEveryTailLength<uint64_t>(ValueType::kUInt64);
}

TEST(Varint, EveryPowerOfTwoInEveryLane) {
  for (int bit = 0; bit < 64; ++bit) {
    for (size_t lane = 0; lane < 33; ++lane) {
      for (const uint64_t below : {0, 1}) {
        std::vector<uint64_t> values(33, 1);
        values[lane] = (uint64_t{1} << bit) - below;
        ExpectEveryPathAgrees(ValueType::kUInt64, values);
      }
    }
  }
}

TEST(Varint, EveryMixOfFourSizes) {
  std::vector<uint32_t> values;
  for (int mix = 0; mix < 256; ++mix) {
    for (int lane = 0; lane < 8; ++lane) values.push_back(0x55 << 7 * (mix >> lane % 4 * 2 & 3));
  }
  ExpectEveryPathAgrees(ValueType::kUInt32, values);
}

}  // namespace
}  // namespace tfs
