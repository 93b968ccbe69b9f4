#include "cc/frame/crc32c.h"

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
      const std::string twice = std::string(BytesOf(sealed)) + std::string(BytesOf(sealed));
      ASSERT_EQ(path.extend_over_frames(BitByBit("x"), twice), BitByBit("x" + twice));
    }
  }
}

TEST(Crc32c, EveryPathOverAFrameWhoseLengthHasFourBytes) {
  std::vector<char> frame(0x01020304 + kFrameOverhead, 'x');
  Store<uint64_t>(frame.size() - kFrameOverhead, frame.data());
  SealFrames(frame.data(), frame.data() + frame.size());
  const uint32_t expected = CrcPaths().front().extend(7, BytesOf(frame));
  for (const CrcPath& path : CrcPaths()) {
    EXPECT_EQ(path.extend_over_frames(7, BytesOf(frame)), expected) << path.name;
  }
}

TEST(Crc32c, EveryPathStopsAtTheFrameWithAFlippedByte) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 3200; size += size < 40 ? 1 : size < 250 ? 51 : 2830) {
    // The block is as long as the frame, so the sanitizers see a stray read.
    std::vector<char> sound(size + kFrameOverhead);
    for (char& byte : sound) byte = random();
    Store(MaskCrc(BitByBit({sound.data() + kFrameHeader, size})), &sound[kFrameHeader + size]);
    Store<uint64_t>(size, sound.data());
    Store(MaskCrc(BitByBit({sound.data(), 8})), &sound[8]);
    for (const CrcPath& path : CrcPaths()) {
      std::vector<char> other = sound;
      const char* const frames[] = {sound.data(), other.data(), sound.data()};
      ASSERT_EQ(path.count_sound_frames(frames, 3), 3u) << path.name << " " << size;
      for (size_t at = 0; at < other.size(); ++at) {
        other[at] ^= 1 << at % 8;
        ASSERT_EQ(path.count_sound_frames(frames, 3), 1u) << path.name << " " << size << " " << at;
        other[at] = sound[at];
      }
    }
  }
}

}  // namespace
}  // namespace tfs
