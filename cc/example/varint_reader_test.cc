#include "cc/example/varint_reader.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace tfs {
namespace {

std::string SomeVarint(size_t length, std::mt19937& random) {
  std::string bytes;
  while (bytes.size() + 1 < length) bytes += static_cast<char>(random() | 0x80);
  return bytes + static_cast<char>(random() & 0x7F);
}

// Returns how many bytes the values took.
size_t ByteLoop(std::string_view bytes, size_t room, std::vector<uint64_t>* values) {
  size_t start = 0;
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size() && i - start < 10 && values->size() < room; ++i) {
    value |= uint64_t{bytes[i] & 0x7Fu} << 7 * (i - start);
    if ((bytes[i] & 0x80) != 0) continue;
    values->push_back(std::exchange(value, 0));
    start = i + 1;
  }
  return start;
}

// Both blocks are as short as is allowed and not aligned, so the sanitizers see any excess. They
// do not see masked stores, so the output is also tried with a word after it.
void ExpectEveryPathAgrees(const std::string& bytes, size_t room) {
  std::vector<uint64_t> expected;
  const size_t taken = ByteLoop(bytes, room, &expected);
  for (const VarintReader& reader : VarintReaders()) {
    for (const auto& [filler, spare] : {std::pair('\x01', 0), {'\xff', 8}}) {
      std::vector<char> input(1 + bytes.size() + kReadSlack, filler);
      std::vector<char> out(1 + 8 * room + spare, filler);
      const char *in = input.data() + 1, *const end = Copy(bytes, input.data() + 1);
      const size_t count = reader.read(in, end, out.data() + 1, room);
      const std::string_view found(out.data() + 1, out.size() - 1);
      ASSERT_EQ(found.substr(0, 8 * count), BytesOf(expected)) << reader.name << " " << room;
      ASSERT_EQ(in, input.data() + 1 + taken) << reader.name << " " << room;
      ASSERT_EQ(found.substr(8 * room), std::string(spare, filler)) << reader.name << " " << room;
    }
  }
}

TEST(VarintReader, ValuesOfTheEncodingGuide) {
  std::string bytes = "\x01\x96\x01\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01";
  bytes.resize(13 + kReadSlack);
  for (const VarintReader& reader : VarintReaders()) {
    std::vector<int64_t> values(3);
    const char* in = bytes.data();
    ASSERT_EQ(reader.read(in, in + 13, reinterpret_cast<char*>(values.data()), 3), 3u);
    EXPECT_EQ(values, (std::vector<int64_t>{1, 150, -2})) << reader.name;
  }
}

TEST(VarintReader, EveryLengthAtEveryCount) {
  std::mt19937 random(1);
  for (size_t longest = 1; longest <= 10; ++longest) {
    std::string same, mixed;
    for (size_t count = 0; count <= 140; ++count) {
      for (const size_t room : {count, count + 70}) {
        ASSERT_NO_FATAL_FAILURE(ExpectEveryPathAgrees(same, room));
        ASSERT_NO_FATAL_FAILURE(ExpectEveryPathAgrees(mixed, room));
      }
      same += SomeVarint(longest, random);
      mixed += SomeVarint(1 + random() % longest, random);
    }
  }
}

TEST(VarintReader, EveryRoomThatIsTooSmall) {
  std::mt19937 random(1);
  for (size_t longest = 1; longest <= 10; ++longest) {
    std::string bytes;
    for (int i = 0; i < 140; ++i) bytes += SomeVarint(1 + random() % longest, random);
    for (size_t room = 0; room < 140; ++room) {
      ASSERT_NO_FATAL_FAILURE(ExpectEveryPathAgrees(bytes, room));
    }
  }
}

TEST(VarintReader, LongAndTooLongAtEveryOffset) {
  std::mt19937 random(1);
  for (const size_t length : {4, 5, 8, 9, 10, 11, 12, 64, 65, 130}) {
    for (size_t offset = 0; offset <= 130; ++offset) {
      for (const size_t after : {0, 70}) {
        const std::string bytes =
            std::string(offset, 5) + SomeVarint(length, random) + std::string(after, 6);
        ASSERT_NO_FATAL_FAILURE(ExpectEveryPathAgrees(bytes, 210));
      }
    }
  }
}

TEST(VarintReader, EveryPatternOfContinuationBits) {
  std::mt19937 random(1);
  for (int pattern = 0; pattern < 1 << 11; ++pattern) {
    std::string bytes;
    for (int i = 0; i < 20; ++i) bytes += static_cast<char>(random() % 128 | (pattern >> i) << 7);
    ASSERT_NO_FATAL_FAILURE(ExpectEveryPathAgrees(bytes, 20));
  }
}

}  // namespace
}  // namespace tfs
