#include "cc/frame/crc32c.h"

#include "cc/base/bytes.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define TFS_CRC_TARGET __attribute__((target("sse4.2")))
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define TFS_CRC_TARGET
#endif

namespace tfs {
namespace {

// Below, a "state" is the CRC register: the complement of the CRC so far.
constexpr uint32_t kPolynomial = 0x82F63B78;

constexpr uint32_t TimesX(uint32_t state) { return state >> 1 ^ (state & 1 ? kPolynomial : 0); }

constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = TimesX(b)) product ^= a >> 31 ? b : 0;
  return product;
}

// Advances a state over a fixed number of zero bytes.
struct ZeroRun {
  uint32_t table[4][256] = {};

  explicit constexpr ZeroRun(size_t bytes) {
    uint32_t factor = 1u << 31;
    for (size_t bit = 0; bit < 8 * bytes; ++bit) factor = TimesX(factor);
    for (int place = 0; place < 4; ++place) {
      for (uint32_t byte = 0; byte < 256; ++byte) {
        table[place][byte] = Multiply(byte << 8 * place, factor);
      }
    }
  }

  uint32_t operator()(uint32_t state) const {
    return table[0][state & 0xFF] ^ table[1][state >> 8 & 0xFF] ^ table[2][state >> 16 & 0xFF] ^
           table[3][state >> 24];
  }
};

template <size_t bytes>
constexpr ZeroRun kZeroRun(bytes);

// of[place][n] advances a state over n << 8 * place zero bytes, when it is multiplied with it.
struct ZeroFactors {
  uint32_t of[4][256] = {};

  constexpr ZeroFactors() {
    uint32_t step = 1u << 23;
    for (auto& factors : of) {
      factors[0] = 1u << 31;
      for (int n = 1; n < 256; ++n) factors[n] = Multiply(factors[n - 1], step);
      step = Multiply(factors[255], step);
    }
  }
};
constexpr ZeroFactors kZeroFactors;

// state[n] becomes the initial state after n zero bytes, so a payload can be padded at its front
// to whole words. That spares short records a loop over single bytes, and its mispredictions.
struct PaddedStarts {
  uint32_t state[8] = {~0u};

  constexpr PaddedStarts() {
    for (int n = 1; n < 8; ++n) {
      uint32_t earlier = state[n - 1];
      for (int bit = 0; bit < 8; ++bit) {
        earlier = earlier >> 31 ? (earlier ^ kPolynomial) << 1 | 1 : earlier << 1;
      }
      state[n] = earlier;
    }
  }
};
constexpr PaddedStarts kPaddedStarts;

struct Portable {
  static uint32_t Byte(uint32_t state, uint8_t byte) { return kZeroRun<1>(state ^ byte); }
  static uint32_t Word(uint32_t state, uint64_t word) {
    return kZeroRun<8>(state ^ static_cast<uint32_t>(word)) ^ kZeroRun<4>(word >> 32);
  }
};

// The instruction takes three cycles but can start one each cycle, so three streams run at once.
template <typename Step, size_t stream>
[[gnu::always_inline]] inline uint32_t ThreeStreams(uint32_t state, const char*& data,
                                                    size_t& size) {
  for (; size >= 3 * stream; data += 3 * stream, size -= 3 * stream) {
    uint32_t second = 0, third = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < stream; i += 8) {
      state = Step::Word(state, Load<uint64_t>(data + i));
      second = Step::Word(second, Load<uint64_t>(data + stream + i));
      third = Step::Word(third, Load<uint64_t>(data + 2 * stream + i));
    }
    state = kZeroRun<stream>(kZeroRun<stream>(state) ^ second) ^ third;
  }
  return state;
}

template <typename Step>
[[gnu::always_inline]] inline uint32_t Advance(uint32_t state, const char* data, size_t size) {
  state = ThreeStreams<Step, 1024>(state, data, size);
  state = ThreeStreams<Step, 64>(state, data, size);
  for (; size >= 8; data += 8, size -= 8) state = Step::Word(state, Load<uint64_t>(data));
  for (; size > 0; ++data, --size) state = Step::Byte(state, *data);
  return state;
}

template <typename Step>
[[gnu::always_inline]] inline uint32_t LengthCrc(uint64_t size) {
  return MaskCrc(~Step::Word(~0u, size));
}

// The frame's header precedes the payload, so the bytes in front of it can be read.
template <typename Step>
[[gnu::always_inline]] inline uint32_t PayloadCrc(const char* payload, uint64_t size) {
  const size_t padding = -size % 8;
  uint32_t state = kPaddedStarts.state[padding];
  if (size != 0) {
    const uint64_t first = Load<uint64_t>(payload - padding) & ~uint64_t{0} << 8 * padding;
    state = Advance<Step>(Step::Word(state, first), payload + 8 - padding, size + padding - 8);
  }
  return MaskCrc(~state);
}

template <typename Step>
[[gnu::always_inline]] inline void Seal(char* frame, char* end) {
  while (frame != end) {
    const uint64_t size = Load<uint64_t>(frame);
    char* const payload = frame + kFrameHeader;
    const uint32_t crc = PayloadCrc<Step>(payload, size);
    Store(LengthCrc<Step>(size), frame + 8);
    frame = Store(crc, payload + size);
  }
}

template <typename Step>
[[gnu::always_inline]] inline size_t CountSound(const char* const* frames, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t size = Load<uint64_t>(frames[i]);
    const char* const payload = frames[i] + kFrameHeader;
    if (LengthCrc<Step>(size) != Load<uint32_t>(frames[i] + 8) ||
        PayloadCrc<Step>(payload, size) != Load<uint32_t>(payload + size)) {
      return i;
    }
  }
  return count;
}

uint32_t ExtendPortable(uint32_t crc, std::string_view bytes) {
  return ~Advance<Portable>(~crc, bytes.data(), bytes.size());
}

void SealPortable(char* begin, char* end) { Seal<Portable>(begin, end); }

size_t CountSoundPortable(const char* const* frames, size_t count) {
  return CountSound<Portable>(frames, count);
}

#if defined(__x86_64__)
struct Hardware {
  static constexpr const char* kName = "sse4.2";
  static bool Supported() { return __builtin_cpu_supports("sse4.2"); }
  TFS_CRC_TARGET static uint32_t Byte(uint32_t state, uint8_t byte) {
    return _mm_crc32_u8(state, byte);
  }
  TFS_CRC_TARGET static uint32_t Word(uint32_t state, uint64_t word) {
    return _mm_crc32_u64(state, word);
  }
};
#elif defined(__aarch64__)
// Assembly, because GCC and Clang spell the attribute that the intrinsics need differently.
struct Hardware {
  static constexpr const char* kName = "armv8-crc";
  static bool Supported() { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
  static uint32_t Byte(uint32_t state, uint8_t byte) {
    asm(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(state) : "r"(uint32_t{byte}));
    return state;
  }
  static uint32_t Word(uint32_t state, uint64_t word) {
    asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
    return state;
  }
};
#endif

#ifdef TFS_CRC_TARGET
[[gnu::flatten]] TFS_CRC_TARGET uint32_t ExtendHardware(uint32_t crc, std::string_view bytes) {
  return ~Advance<Hardware>(~crc, bytes.data(), bytes.size());
}

[[gnu::flatten]] TFS_CRC_TARGET void SealHardware(char* begin, char* end) {
  Seal<Hardware>(begin, end);
}

[[gnu::flatten]] TFS_CRC_TARGET size_t CountSoundHardware(const char* const* frames, size_t count) {
  return CountSound<Hardware>(frames, count);
}
#endif

}  // namespace

uint32_t ExtendCrcOverFrames(uint32_t crc, std::string_view frames) {
  for (size_t size; !frames.empty(); frames.remove_prefix(size)) {
    size = FrameSize(frames.data());
    crc = ExtendCrc(crc, frames.substr(0, kFrameHeader));
    for (uint32_t length = size - kFrameOverhead, place = 0; length != 0; length >>= 8, ++place) {
      crc = Multiply(crc, kZeroFactors.of[place][length & 0xFF]);
    }
    const std::string_view footer = frames.substr(size - kFrameFooter, kFrameFooter);
    crc = ExtendCrc(crc ^ UnmaskCrc(Load<uint32_t>(footer.data())), footer);
  }
  return crc;
}

const std::vector<CrcPath>& CrcPaths() {
  // Never destroyed: TensorFlow's threads may outlive the static destructors.
  static const auto* const paths = [] {
    auto* found =
        new std::vector<CrcPath>{{"portable", ExtendPortable, SealPortable, CountSoundPortable}};
#ifdef TFS_CRC_TARGET
    if (Hardware::Supported()) {
      found->push_back({Hardware::kName, ExtendHardware, SealHardware, CountSoundHardware});
    }
#endif
    return found;
  }();
  return *paths;
}

}  // namespace tfs
