// CRC32C, and the frame that TFRecord puts around each record with it:
//
//   uint64 length | uint32 masked CRC of the length | payload | uint32 masked CRC of the payload

#ifndef TFS_CC_FRAME_CRC32C_H_
#define TFS_CC_FRAME_CRC32C_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/base/bytes.h"

namespace tfs {

inline constexpr size_t kFrameHeader = 12;
inline constexpr size_t kFrameFooter = 4;
inline constexpr size_t kFrameOverhead = kFrameHeader + kFrameFooter;

inline uint64_t FrameSize(const char* frame) { return Load<uint64_t>(frame) + kFrameOverhead; }

inline uint32_t MaskCrc(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8; }

inline uint32_t UnmaskCrc(uint32_t masked) {
  const uint32_t rotated = masked - MaskCrc(0);
  return rotated << 15 | rotated >> 17;
}

// One implementation, for one instruction set.
struct CrcPath {
  const char* name;
  // The CRC of what `crc` covers followed by `bytes`. The CRC of nothing is 0.
  uint32_t (*extend)(uint32_t crc, std::string_view bytes);
  // Fills in both CRCs of consecutive frames whose lengths and payloads are in place.
  void (*seal_frames)(char* begin, char* end);
  // How many of the frames, from the first on, pass both CRCs. Each lies whole in memory.
  size_t (*count_sound_frames)(const char* const* frames, size_t count);
  // extend() for sealed frames. It reads no payload, since each is followed by its own CRC.
  uint32_t (*extend_over_frames)(uint32_t crc, std::string_view frames);
  // For frames of this size or more, that is the quicker way.
  size_t long_frame_bytes;
};

// The paths that this CPU can run: the portable one first, the fastest last.
const std::vector<CrcPath>& CrcPaths();

inline uint32_t ExtendCrc(uint32_t crc, std::string_view bytes) {
  return CrcPaths().back().extend(crc, bytes);
}

// ExtendCrc() for `count` sealed frames.
inline uint32_t ExtendCrcOverFrames(uint32_t crc, std::string_view frames, uint64_t count) {
  const CrcPath& path = CrcPaths().back();
  const bool are_long = frames.size() / count >= path.long_frame_bytes;
  return (are_long ? path.extend_over_frames : path.extend)(crc, frames);
}

inline void SealFrames(char* begin, char* end) { CrcPaths().back().seal_frames(begin, end); }

inline size_t CountSoundFrames(const char* const* frames, size_t count) {
  return CrcPaths().back().count_sound_frames(frames, count);
}

inline bool LengthIsSound(const char* header) {
  return MaskCrc(ExtendCrc(0, {header, 8})) == Load<uint32_t>(header + 8);
}

}  // namespace tfs

#endif  // TFS_CC_FRAME_CRC32C_H_
