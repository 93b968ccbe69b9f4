#include "cc/record/crc32c.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "cc/base/bytes.h"

namespace tfs {
namespace {

uint32_t BitByBit(std::string_view bytes) {
  uint32_t crc = ~0u;
  for (const uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
  }
  return ~crc;
}

TEST(Crc32c, ValuesOfRfc3720) {
  for (const CrcPath& path : CrcPaths()) {
    EXPECT_EQ(path.extend(0, std::string(32, '\0')), 0x8A9136AAu) << path.name;
    EXPECT_EQ(path.extend(0, std::string(32, '\xff')), 0x62A8AB43u) << path.name;
  }
}

TEST(Crc32c, EveryPathAtEveryLength) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 7000; size += size < 420 || size / 20 == 153 ? 1 : 20) {
    std::vector<char> frame(size + kFrameOverhead);
    for (char& byte : frame) byte = random();
    Store<uint64_t>(size, frame.data());
    const std::string_view payload(frame.data() + kFrameHeader, size);
    const uint32_t expected = BitByBit(payload);
    for (const CrcPath& path : CrcPaths()) {
      SCOPED_TRACE(std::string(path.name) + " " + std::to_string(size));
      ASSERT_EQ(path.extend(0, payload), expected);
      const uint32_t first_part = path.extend(0, payload.substr(0, size / 3));
      ASSERT_EQ(path.extend(first_part, payload.substr(size / 3)), expected);
      std::vector<char> sealed = frame;
      path.seal_frames(sealed.data(), sealed.data() + sealed.size());
      ASSERT_EQ(Load<uint32_t>(&sealed[8]), MaskCrc(BitByBit({frame.data(), 8})));
      ASSERT_EQ(Load<uint32_t>(&sealed[kFrameHeader + size]), MaskCrc(expected));
    }
  }
}

}  // namespace
}  // namespace tfs
